"""Arize's OpenInference, which flattens each message into several attributes."""

from typing import Any

from loopfuse_core.message import Message, ToolCall, role_of
from loopfuse_core.pricing import Usage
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

MARKER = b"openinference."


def read(attributes: Attributes) -> Reading | None:
    activity = _activity(attributes)
    if activity is None:
        return None
    agent = as_name(dig(parsed(attributes.get("metadata")), "lc_agent_name"))
    return Reading(activity, attributes.name("session.id"), attributes.name("agent.name") or agent)


def _activity(attributes: Attributes) -> Activity | None:
    match attributes.name("openinference.span.kind"):
        case "LLM":
            return _model_call(attributes, is_turn=True)
        case "EMBEDDING":
            return _model_call(attributes, is_turn=False)
        case "TOOL":
            return _tool_run(attributes)
        case "CHAIN":
            return Enclosure(is_agent=False)
        case "AGENT":
            return Enclosure(is_agent=True)
    return None


def _model_call(attributes: Attributes, *, is_turn: bool) -> ModelCall:
    # A long history overflows the SDK's 128 attributes. Python's SDK drops the oldest, which
    # leaves the end that is read here.
    history = attributes.indexed("llm.input_messages")
    replies = [_message(fields) for fields in attributes.indexed("llm.output_messages")]
    usage = Usage(
        attributes.tokens("llm.token_count.prompt"),
        attributes.tokens("llm.token_count.completion"),
        attributes.tokens("llm.token_count.prompt_details.cache_read"),
        attributes.tokens("llm.token_count.prompt_details.cache_write"),
    )
    return ModelCall(
        attributes.name("llm.model_name", "embedding.model_name"),
        attributes.name("llm.provider", "llm.system"),
        usage,
        read_tail(history, lambda fields: [_message(fields)]),
        one_turn(replies),
        is_turn,
    )


def _tool_run(attributes: Attributes) -> ToolRun:
    arguments, result = (_recorded(attributes.get(key)) for key in ("input.value", "output.value"))
    # LangChain's result is a whole message, with a new id each time.
    message = parsed(result)
    if dig(message, "type") == "tool":
        result = as_text(dig(message, "data", "content"))
    return ToolRun(attributes.name("tool.name"), arguments, result)


def _recorded(value: Any) -> str | None:
    """Hidden values all read the same, and must not pass for repeats."""
    return None if value in (None, "__REDACTED__") else as_text(value)


def _message(fields: dict[str, Any]) -> Message:
    parts = unflatten(fields, "message.contents")
    texts = [fields.get("message.content"), *(part.get("message_content.text") for part in parts)]
    images = (part.get("message_content.image.image.url") for part in parts)
    role = role_of({"role": as_name(fields.get("message.role"))})
    if "__REDACTED__" in texts:
        role = "system"  # Nothing can be learnt from it, so it is neither a turn nor an answer.
    return Message(
        role,
        "\n".join(as_text(text) for text in texts if text),
        tuple(map(_call, unflatten(fields, "message.tool_calls"))),
        as_name(fields.get("message.tool_call_id")),
        as_name(fields.get("message.name")) if role == "assistant" else "",
        tuple(as_text(image) for image in images if image),
    )


def _call(fields: dict[str, Any]) -> ToolCall:
    return ToolCall(
        as_name(fields.get("tool_call.id")),
        as_name(fields.get("tool_call.function.name")),
        as_text(fields.get("tool_call.function.arguments")),
    )
