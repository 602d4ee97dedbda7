"""Function tools, with MCP tools and agents as tools, which the SDK runs the same way."""

from collections.abc import Callable
from typing import Any

from agents import tool as sdk

from loopfuse import tool_gate
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.tool_gate import ToolRun

Wrapped = Callable[..., Any]


async def invoke(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    if not (gated := _admit(kwargs)):
        return await wrapped(*args, **kwargs)
    if refusal := await gated.refuse_async():
        return _answer(str(refusal))
    with gated:
        return await wrapped(*args, **kwargs)


async def failed(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """The SDK is about to turn a tool's exception into text. None has it raised instead."""
    error = kwargs.get("error")
    if isinstance(error, SessionStopped):
        return None  # The SDK stores a turn only once it is whole, so the history stays valid.
    if error and (gated := tool_gate.current.get()):
        gated.failed(error)
    return await wrapped(*args, **kwargs)


def _answer(refusal: str) -> Any:
    """As an error of the SDK's own, where it knows those, so that no output schema applies."""
    result = getattr(sdk, "_FunctionToolInvocationResult", None)
    return result(refusal, is_sdk_generated_error=True) if result else refusal


@contained
def _admit(kwargs: Any) -> ToolRun | None:
    call_id = kwargs["context"].tool_call_id
    return tool_gate.admit(kwargs["function_tool"].name, kwargs["arguments"], call_id)
