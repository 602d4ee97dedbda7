"""Tools. One that is not to run is answered, so that the history stays valid."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools.base import _is_injected_arg_type, get_all_basemodel_annotations

from loopfuse import advice, tool_gate
from loopfuse.advice import Refusal
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.frameworks import invocation
from loopfuse.frameworks.wiring import argument
from loopfuse.langchain.graphs import steers
from loopfuse.tool_gate import ToolRun

Wrapped = Callable[..., Any]


def run(wrapped: Wrapped, tool: Any, args: Any, kwargs: Any) -> Any:
    if not (gated := _admit(tool, args, kwargs)):
        return wrapped(*args, **kwargs)
    if refusal := gated.refuse():
        return _answer(gated, refusal)
    try:
        with gated:
            return wrapped(*args, **kwargs)
    except SessionStopped as stop:
        if not _deferred(gated, stop):
            raise
    return _answer(gated, advice.STOPPED)


async def run_async(wrapped: Wrapped, tool: Any, args: Any, kwargs: Any) -> Any:
    if not (gated := _admit(tool, args, kwargs)):
        return await wrapped(*args, **kwargs)
    if refusal := await gated.refuse_async():
        return _answer(gated, refusal)
    try:
        with gated:
            return await wrapped(*args, **kwargs)
    except SessionStopped as stop:
        if not _deferred(gated, stop):
            raise
    return _answer(gated, advice.STOPPED)


def handled_error(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """The tool's own `handle_tool_error` is about to turn an exception into text."""
    if args and (gated := tool_gate.current.get()):
        gated.failed(args[0])
    return wrapped(*args, **kwargs)


@contained
def _admit(tool: Any, args: Any, kwargs: Any) -> ToolRun:
    given = argument(args, kwargs, 0, "tool_input")
    arguments = _from_model(tool, given) if isinstance(given, dict) else str(given)
    gated = tool_gate.admit(tool.name, arguments, kwargs.get("tool_call_id") or "")
    gated.steers = steers
    return gated


def _from_model(tool: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Without the state, store and runtime that LangGraph has added to the model's arguments."""
    schema = tool.args_schema
    annotated = _injected_fields(schema) if isinstance(schema, type) else frozenset()
    injected = annotated.union(getattr(tool, "_injected_args_keys", ()))
    return {name: value for name, value in given.items() if name not in injected}


@lru_cache(maxsize=1024)
def _injected_fields(schema: type[Any]) -> frozenset[str]:
    fields = get_all_basemodel_annotations(schema)
    return frozenset(name for name, kind in fields.items() if _is_injected_arg_type(kind))


def _deferred(gated: ToolRun, stop: SessionStopped) -> bool:
    """Whether a stop from an agent inside the tool is left to the caller's next model call.

    Raised from here, it would leave the tool call in a checkpoint with no answer.
    """
    if caller := invocation.current() if gated.call.id else None:
        caller.root.defer(stop)
    return caller is not None


def _answer(gated: ToolRun, refusal: Refusal) -> Any:
    call = gated.call
    if not call.id:
        return refusal
    return ToolMessage(str(refusal), name=call.name, tool_call_id=call.id, status="error")
