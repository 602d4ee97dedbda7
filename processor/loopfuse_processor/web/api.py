"""The JSON API. Sessions are named in the query or the body, since an id may hold any character."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from loopfuse_processor.console import Console, Problem
from loopfuse_processor.web.guard import Passes

MAX_BODY_BYTES = 16 * 2**10


class _Ranking(Struct, forbid_unknown_fields=True):
    order: str = "risk"
    limit: int = 50


class _Name(Struct, forbid_unknown_fields=True):
    id: str
    scope: str | None = None


class _Lookup(_Name):
    signed: bool = True


class _Search(Struct, forbid_unknown_fields=True):
    limit: int = 50
    before: str | None = None
    rule: str | None = None
    service: str | None = None
    scope: str | None = None
    session: str | None = None


def routes(console: Console, passes: Passes) -> list[Route]:
    async def status(_: Request) -> object:
        return console.status()

    async def link(_: Request) -> object:
        return {"path": passes.link()}

    return [
        _route("GET", "status", status),
        _route("GET", "sessions", _calling(console.sessions, _Ranking)),
        _route("GET", "session", _calling(console.session, _Lookup)),
        _route("GET", "incidents", _calling(console.incidents, _Search)),
        _route(
            "GET", "incidents/{id}", lambda request: console.incident(request.path_params["id"])
        ),
        _route("POST", "stop", _calling(console.stop, _Name)),
        _route("POST", "resume", _calling(console.resume, _Name)),
        _route("POST", "link", link),
    ]


def _route(method: str, path: str, answer: Callable[[Request], Awaitable[object]]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            body = msgspec.json.encode(await answer(request))
        except Problem as problem:
            return JSONResponse({"error": str(problem)}, problem.status)
        return Response(body, media_type="application/json")

    return Route(f"/api/{path}", endpoint, methods=[method], name=f"api/{path}")


def _calling(
    method: Callable[..., Awaitable[Any]], shape: type[Struct]
) -> Callable[[Request], Awaitable[object]]:
    async def answer(request: Request) -> object:
        return await method(**asdict(await _arguments(request, shape)))

    return answer


async def _arguments[T: Struct](request: Request, shape: type[T]) -> T:
    try:
        if request.method == "POST":
            return msgspec.json.decode(await _read_body(request), type=shape)
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise Problem(400, str(error)) from None


async def _read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Problem(413, f"a request may have {MAX_BODY_BYTES:,} bytes")
    return body
