"""Everything on the `--http` address."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from loopfuse_processor.console import Console
from loopfuse_processor.processor import Processor
from loopfuse_processor.receiver.over_http import HttpReceiver
from loopfuse_processor.settings import Settings
from loopfuse_processor.web import api, page
from loopfuse_processor.web.guard import Guard, Passes


def create_app(processor: Processor, settings: Settings, passes: Passes) -> ASGIApp:
    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")  # Whatever the store does: sessions are still stopped.

    def metrics(_: Request) -> Response:
        return Response(processor.telemetry.scrape(), media_type="text/plain; version=0.0.4")

    console = Console(processor)
    routes = [
        *HttpReceiver(processor.intake, settings.max_request_bytes).routes(),
        Route("/healthz", health),
        Route("/metrics", metrics),
        *api.routes(console, passes),
        *page.routes(console),
    ]
    refused = processor.metrics.api_refused
    return Guard(Starlette(routes=routes), passes, settings.allowed_hosts, refused)
