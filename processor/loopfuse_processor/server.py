"""`loopfuse serve`: bind, say so, run until told to end, and drain."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from loopfuse_core.host import load_keys
from loopfuse_processor.processor import Processor
from loopfuse_processor.receiver.over_grpc import GrpcReceiver
from loopfuse_processor.settings import Address, Settings, SettingsError, api_token
from loopfuse_processor.web.app import create_app
from loopfuse_processor.web.guard import Passes

DRAIN_S = 10
FLUSH_S = 3
"""With DRAIN_S, well within the 30 s that Kubernetes gives."""
MAX_HTTP_CONNECTIONS = 1_000

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("loopfuse_processor").setLevel(logging.INFO)
    asyncio.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    ending = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    processor = Processor(settings, load_keys())
    passes = Passes(api_token(processor.keys.current))
    web = _WebServer(create_app(processor, settings, passes), settings)
    receiver = GrpcReceiver(processor.intake, settings)
    await processor.start()
    await receiver.start()
    serving = asyncio.create_task(web.serve([web.socket]))
    _quieten_collector()
    _announce(receiver.address, web.url, passes)

    await ending.wait()
    log.info("draining")
    web.should_exit = True
    await asyncio.gather(receiver.drain(DRAIN_S), serving)
    await processor.close(FLUSH_S)


def _announce(grpc: Address, url: str, passes: Passes) -> None:
    log.info("only traces are read: metrics and logs sent here are accepted and discarded")
    print(f"loopfuse is ready: grpc={grpc} http={url}", flush=True)
    if sys.stdout.isatty():  # Anyone who can read a log could use the link.
        print(f"Open the page with this link, which works once: {url}{passes.link()}")


def _quieten_collector() -> None:
    """A full garbage collection walks every live session, and holds up every kill meanwhile."""
    gc.freeze()
    gc.set_threshold(10_000, 10, 1_000)


class _WebServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=MAX_HTTP_CONNECTIONS,
            timeout_graceful_shutdown=DRAIN_S,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise SettingsError(f"cannot use the TLS certificate and key: {error}") from None
        super().__init__(config)
        self.socket = _listen(settings.http)
        bound = Address(settings.http.host, self.socket.getsockname()[1])
        self.url = f"{'https' if settings.tls_cert else 'http'}://{bound}"

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The drain is ours to order.


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=MAX_HTTP_CONNECTIONS)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {address}: {error.strerror}. Choose another address with --http."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
