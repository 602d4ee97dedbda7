"""The gate for a client that we do not patch."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

from loopfuse import gate, scope
from loopfuse.faults import attempt, contained
from loopfuse.openai.api import Server
from loopfuse.openai.chat import CHAT_COMPLETIONS
from loopfuse.request import Reply


def chat[F: Callable[..., Any]](function: F) -> F:
    """Guard a function that takes Chat Completions' fields as keywords and returns a completion.

    It may be sync or async, and the completion may be an object or plain JSON, but not a stream.
    """

    @wraps(function)
    def guarded(*args: Any, **body: Any) -> Any:
        if not (call := _admit(body)):
            return function(*args, **body)
        call.proceed()
        with call:
            return _finish(call, function(*args, **_noted(call, body)))

    @wraps(function)
    async def guarded_async(*args: Any, **body: Any) -> Any:
        if not (call := _admit(body)):
            return await function(*args, **body)
        await call.proceed_async()
        with call:
            return _finish(call, await function(*args, **_noted(call, body)))

    return cast(F, guarded_async if inspect.iscoroutinefunction(function) else guarded)


@contained
def _admit(body: Mapping[str, Any]) -> gate.ModelCall | None:
    if scope.open_call.get() or body.get("stream"):
        return None
    return gate.admit(CHAT_COMPLETIONS.request(body, Server()))


def _noted(call: gate.ModelCall, body: Mapping[str, Any]) -> Mapping[str, Any]:
    return CHAT_COMPLETIONS.with_note(body, call.note) if call.note else body


def _finish(call: gate.ModelCall, completion: Any) -> Any:
    call.finish(attempt(CHAT_COMPLETIONS.read_reply, completion) or Reply())
    return completion
