"""OpenTelemetry's GenAI semantic conventions, from any emitter."""

from collections.abc import Sequence
from typing import Any

import msgspec

from loopfuse_core.message import Message, Role, ToolCall, role_of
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
from loopfuse_processor.dialects.attributes import Attributes, as_name, as_text, dig, objects

MARKER = b"gen_ai."
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
"""An emitter may put the messages on this event instead of on the span."""

_TURNS = {"chat", "text_completion", "generate_content"}
_AGENTS = {"invoke_agent", "invoke_workflow"}
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def read(attributes: Attributes) -> Reading | None:
    activity = _activity(attributes)
    if activity is None:
        return None
    conversation = attributes.name("gen_ai.conversation.id", "session.id")
    return Reading(activity, conversation, attributes.name("gen_ai.agent.name"))


def model_call(attributes: Attributes, *, is_turn: bool = True) -> ModelCall:
    outputs = _items(attributes.get("gen_ai.output.messages"))
    return ModelCall(
        attributes.name("gen_ai.response.model", "gen_ai.request.model"),
        attributes.name("gen_ai.provider.name", "gen_ai.system"),
        usage(attributes),
        read_tail(_items(attributes.get("gen_ai.input.messages")), _messages),
        one_turn([message for output in outputs for message in _messages(output)]),
        is_turn,
    )


def usage(attributes: Attributes) -> Usage:
    return Usage(
        attributes.tokens("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        attributes.tokens("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        attributes.tokens("gen_ai.usage.cache_read.input_tokens"),
        attributes.tokens("gen_ai.usage.cache_creation.input_tokens"),
    )


def _activity(attributes: Attributes) -> Activity | None:
    operation = attributes.name("gen_ai.operation.name")
    if operation in _TURNS or operation == "embeddings":
        return model_call(attributes, is_turn=operation in _TURNS)
    if operation == "execute_tool":
        arguments, result = (
            as_text(attributes.get(key)) if key in attributes else None
            for key in ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
        )
        return ToolRun(attributes.name("gen_ai.tool.name"), arguments, result)
    return Enclosure(is_agent=operation in _AGENTS) if operation else None


def _items(value: Any) -> Sequence[Any]:
    """The items of an array, left undecoded where it came as text: few of them will be read."""
    if not isinstance(value, str):
        return objects(value)
    try:
        return _split_array(value)
    except msgspec.DecodeError:
        return ()  # Most often cut short by a limit on attributes' length.


def _messages(item: Any) -> list[Message]:
    """One message of the conventions, whose parts may hold several tools' results."""
    raw = msgspec.json.decode(item) if isinstance(item, msgspec.Raw) else item
    parts = objects(dig(raw, "parts"))
    role = _role(as_name(dig(raw, "role")))
    texts = [as_text(part.get("content")) for part in _of_type(parts, "text")]
    if role == "assistant":
        calls = tuple(map(_call, _of_type(parts, "tool_call")))
        return [Message(role, "\n".join(texts), calls, agent=as_name(raw.get("name")))]
    results = list(map(_result, _of_type(parts, "tool_call_response")))
    attachments = tuple(map(as_text, _of_type(parts, "blob", "file", "uri")))
    if texts or attachments:
        results.append(Message(role, "\n".join(texts), attachments=attachments))
    return results


def _role(name: str) -> Role:
    return "assistant" if name == "model" else role_of({"role": name})


def _of_type(parts: list[dict[str, Any]], *types: str) -> list[dict[str, Any]]:
    return [part for part in parts if part.get("type") in types]


def _call(part: dict[str, Any]) -> ToolCall:
    arguments = as_text(part.get("arguments"))
    return ToolCall(as_name(part.get("id")), as_name(part.get("name")), arguments)


def _result(part: dict[str, Any]) -> Message:
    # The conventions' schema says `response`, and their examples have said `result`.
    text = as_text(part.get("response", part.get("result")))
    return Message("tool", text, call_id=as_name(part.get("id")))
