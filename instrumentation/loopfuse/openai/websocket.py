"""The Responses API over a WebSocket, which bypasses the client's `request`."""

import json
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, finalize

from loopfuse import scope
from loopfuse.faults import contained
from loopfuse.patching import Patches

if TYPE_CHECKING:
    from loopfuse.gate import ModelCall
    from loopfuse.openai.api import StreamReader

type _Open = deque[tuple[ModelCall, StreamReader]]

_open_calls: WeakKeyDictionary[Any, _Open] = WeakKeyDictionary()
"""A connection answers its requests in order."""


def patch(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.ResponsesConnection, "send", _send)
    patches.wrap(module.ResponsesConnection, "send_raw", _send)
    patches.wrap(module.ResponsesConnection, "recv_bytes", _receive)
    patches.wrap(module.AsyncResponsesConnection, "send", _send_async)
    patches.wrap(module.AsyncResponsesConnection, "send_raw", _send_async)
    patches.wrap(module.AsyncResponsesConnection, "recv_bytes", _receive_async)


def _send(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    if not (admitted := _admit(*args, *kwargs.values())):
        return wrapped(*args, **kwargs)
    call, event = admitted
    call.proceed()
    with call:
        _expect(connection, call)
        return wrapped(event)


async def _send_async(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    if not (admitted := _admit(*args, *kwargs.values())):
        return await wrapped(*args, **kwargs)
    call, event = admitted
    await call.proceed_async()
    with call:
        _expect(connection, call)
        return await wrapped(event)


def _receive(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    event = wrapped(*args, **kwargs)
    _read(connection, event)
    return event


async def _receive_async(
    wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any
) -> Any:
    event = await wrapped(*args, **kwargs)
    _read(connection, event)
    return event


@contained
def _admit(event: Any) -> tuple[ModelCall, Any] | None:
    """The call, and the event to send for it."""
    from loopfuse import gate
    from loopfuse.openai.api import Server
    from loopfuse.openai.responses import RESPONSES

    raw = isinstance(event, str | bytes)
    body = json.loads(event) if raw else event if isinstance(event, dict) else event.to_dict()
    if body.get("type") != "response.create" or scope.open_call.get():
        return None
    call = gate.admit(RESPONSES.request(body, Server()))
    if call.note:
        body = RESPONSES.with_note(body, call.note)
        event = json.dumps(body) if raw else body
    return call, event


@contained
def _expect(connection: Any, call: ModelCall) -> None:
    from loopfuse.openai.responses import StreamReader

    if connection not in _open_calls:
        _open_calls[connection] = deque()
        finalize(connection, _finish_all, _open_calls[connection])
    _open_calls[connection].append((call, StreamReader()))


@contained
def _read(connection: Any, event: bytes) -> None:
    waiting = _open_calls.get(connection)
    while waiting and waiting[0][0].done:  # Its send failed.
        waiting.popleft()
    if waiting:
        call, reader = waiting[0]
        reader.feed([event])
        if reader.complete:
            waiting.popleft()
            call.finish(reader.reply())


@contained
def _finish_all(waiting: _Open) -> None:
    for call, reader in waiting:
        call.finish(reader.reply())
