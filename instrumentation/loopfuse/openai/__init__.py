"""The OpenAI client. Every HTTP call, of every resource, passes once through `request`."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from loopfuse import scope
from loopfuse.faults import contained
from loopfuse.patching import Patches

if TYPE_CHECKING:
    from loopfuse.openai.http import HttpCall

_BACKGROUND = f"{__name__}.background"
_WATCHED = frozenset({"/chat/completions", "/completions", "/responses", "/embeddings"})


def install(patches: Patches) -> None:
    patches.when_imported("openai._base_client", _patch_http)
    patches.when_imported("openai.resources.responses.responses", _patch_websocket)


def _patch_http(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.SyncAPIClient, "request", _request)
    patches.wrap(module.AsyncAPIClient, "request", _request_async)


def _patch_websocket(patches: Patches, module: ModuleType) -> None:
    if hasattr(module, "ResponsesConnection"):
        from loopfuse.openai import websocket

        websocket.patch(patches, module)


def _request(wrapped: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
    http = _begin(client, args, kwargs)
    if http is None:
        return _passing(wrapped(*args, **kwargs))
    http.call.proceed()
    with http.call:
        while True:
            try:
                http.watch(result := wrapped(*args, **kwargs))
                return result
            except Exception as error:
                if not http.is_worth_resending(error):
                    raise


async def _request_async(wrapped: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
    http = _begin(client, args, kwargs)
    if http is None:
        return _passing(await wrapped(*args, **kwargs))
    await http.call.proceed_async()
    with http.call:
        while True:
            try:
                http.watch(result := await wrapped(*args, **kwargs))
                return result
            except Exception as error:
                if not http.is_worth_resending(error):
                    raise


def _passing(result: Any) -> Any:
    if type(result).__name__ == "Response" and (module := sys.modules.get(_BACKGROUND)):
        module.fetched(result)
    return result


@contained
def _begin(client: Any, args: Any, kwargs: Any) -> HttpCall | None:
    if scope.open_call.get():
        return None
    options = args[1] if len(args) > 1 else kwargs["options"]
    path = options.url.partition("?")[0]
    if path not in _WATCHED or options.method.lower() != "post":
        return None
    return _http().begin(client, options, path)  # type: ignore[no-any-return]


@cache
def _http() -> ModuleType:
    """Imported at the first call: an app that never makes one does not pay for the Engine."""
    from loopfuse.openai import http

    return http
