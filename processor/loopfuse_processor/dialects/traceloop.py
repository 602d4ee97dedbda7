"""Traceloop's OpenLLMetry: the GenAI conventions, with names and wrappers of its own."""

from typing import Any

from msgspec.structs import replace

from loopfuse_core.message import Message, ToolCall, role_of
from loopfuse_processor.dialects import genai
from loopfuse_processor.dialects.activity import (
    Activity,
    Enclosure,
    ModelCall,
    Reading,
    ToolRun,
    one_turn,
    read_tail,
)
from loopfuse_processor.dialects.attributes import (
    Attributes,
    as_name,
    as_text,
    dig,
    parsed,
    unflatten,
)

MARKER = b"traceloop."

_PROPERTY = "traceloop.association.properties."
_SIGNS = ("traceloop.span.kind", "traceloop.workflow.name", "llm.request.type")


def read(attributes: Attributes) -> Reading | None:
    conversation = attributes.name(_PROPERTY + "thread_id", _PROPERTY + "session_id")
    if not (conversation or any(sign in attributes for sign in _SIGNS)):
        return None
    standard = genai.read(attributes)
    activity = _activity(attributes) or (standard.activity if standard else None)
    if activity is None:
        return None
    return Reading(
        activity,
        conversation or (standard.conversation if standard else ""),
        attributes.name("gen_ai.agent.name", _PROPERTY + "lc_agent_name"),
    )


def _activity(attributes: Attributes) -> Activity | None:
    match attributes.name("traceloop.span.kind"):
        case "tool":
            return _tool_run(attributes)
        case "task":
            return Enclosure(is_agent=False)
        case "agent" | "workflow":
            return Enclosure(is_agent=True)
    if attributes.name("llm.request.type") in ("chat", "completion"):
        return _model_call(attributes)
    return None


def _tool_run(attributes: Attributes) -> ToolRun:
    """The wrappers hold step numbers and checkpoint ids, which would make each call look new."""
    given, returned = (attributes.get("traceloop.entity." + side) for side in ("input", "output"))
    wrapper, output = parsed(given), dig(parsed(returned), "output")
    arguments = _first(dig(wrapper, "inputs"), dig(wrapper, "input_str"), given)
    result = _first(dig(output, "kwargs", "content"), output, returned)
    return ToolRun(attributes.name("gen_ai.tool.name", "traceloop.entity.name"), arguments, result)


def _first(*values: Any) -> str | None:
    return next((as_text(value) for value in values if value is not None), None)


def _model_call(attributes: Attributes) -> ModelCall:
    """Older releases flatten the messages into `gen_ai.prompt.N` and `gen_ai.completion.N`."""
    call = genai.model_call(attributes)
    if call.tail.length:
        return call
    replies = [_message(fields) for fields in attributes.indexed("gen_ai.completion")]
    tail = read_tail(attributes.indexed("gen_ai.prompt"), lambda fields: [_message(fields)])
    return replace(call, tail=tail, reply=one_turn(replies))


def _message(fields: dict[str, Any]) -> Message:
    calls = tuple(
        ToolCall(as_name(call.get("id")), as_name(call.get("name")), as_text(call.get("arguments")))
        for call in unflatten(fields, "tool_calls")
    )
    role = role_of({"role": as_name(fields.get("role"))})
    return Message(role, as_text(fields.get("content")), calls, as_name(fields.get("tool_call_id")))
