"""Reading LangChain's messages, results and usage."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from loopfuse.openai.api import text
from loopfuse.openai.usage import read_usage
from loopfuse.request import Reply
from loopfuse_core.message import Failure, Message, Role, ToolCall, read_content, role_of
from loopfuse_core.pricing import Usage

_ROLES: dict[str, Role] = {
    "human": "user",
    "HumanMessageChunk": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "tool": "tool",
    "ToolMessageChunk": "tool",
    "function": "tool",
}
_PARTS = {
    ("input_token_details", "cache_read"): "cache_read_tokens",
    ("input_token_details", "cache_creation"): "cache_write_tokens",
    # Anthropic's cache writes may be given in this way alone.
    ("input_token_details", "ephemeral_5m_input_tokens"): "by_lifetime",
    ("input_token_details", "ephemeral_1h_input_tokens"): "by_lifetime",
    ("input_token_details", "audio"): "input_audio_tokens",
    ("output_token_details", "audio"): "output_audio_tokens",
    ("output_token_details", "reasoning"): "reasoning_tokens",
}
_SIDES = frozenset(side for side, _ in _PARTS)
_message_of = attrgetter("message")
_MODEL_KEYS = ("model_name", "model", "model_id")
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def newest_first(history: Sequence[Any]) -> Iterator[Message]:
    """Of a chat model's messages, or a plain LLM's prompts."""
    return map(read_message, reversed(history))


def read_message(raw: Any) -> Message:
    if isinstance(raw, str):
        return Message("user", raw)
    held = raw.__dict__  # A pydantic model's attributes are slow to read, and slower to miss.
    role, content = _ROLES.get(held["type"]) or role_of(raw), held["content"]
    if role == "assistant":
        calls = [
            ToolCall(call.get("id") or "", call.get("name") or "", call.get("args") or {})
            for call in (*held.get("tool_calls", ()), *held.get("invalid_tool_calls", ()))
        ]
        prose = content if type(content) is str else said(content)
        return Message(role, prose, tuple(calls), "", held["name"] or "")
    attachments: tuple[str, ...] = ()
    if type(content) is not str:
        content, attachments = read_content(_without_ids(content))
    if role != "tool":
        return Message(role, content, (), "", "", attachments)
    failure = Failure() if held.get("status") == "error" else None
    return Message(role, content, (), held.get("tool_call_id", ""), "", attachments, failure)


def said(content: Any) -> str:
    """A reply's other blocks are its calls again, or reasoning with a signature that varies."""
    if isinstance(content, str):
        return content
    return "".join([part if isinstance(part, str) else text(part.get("text")) for part in content])


def read_result(result: Any) -> Reply:
    """Of a ChatResult, or of a plain LLM's LLMResult, which has a list for each prompt."""
    generations = result.generations
    if isinstance(generations[0], list):
        texts = tuple(Message("assistant", each[0].text) for each in generations)
        return reply_of(texts, (), _about(result, generations[0][0]))
    first = generations[0].message
    about = _about(result, generations[0]) | first.response_metadata
    choices = tuple(map(read_message, map(_message_of, generations)))
    return reply_of(choices, (vars(first).get("usage_metadata"),), about)


def _about(result: Any, generation: Any) -> dict[str, Any]:
    return {**(result.llm_output or {}), **(generation.generation_info or {})}


def reply_of(
    choices: tuple[Message, ...], usages: Sequence[Any], about: Mapping[str, Any]
) -> Reply:
    """`about` is the provider's metadata, and `usages` are LangChain's, which add up."""
    reason, raw_usage = finish_reason(about), about.get("token_usage")
    return Reply(
        choices,
        # The provider's own counts show whether its reasoning and cached tokens are in its totals.
        (raw_usage and read_usage(raw_usage)) or _usage(usages),
        text(about.get("id")),
        _first_text(about, _MODEL_KEYS),
        (reason,) if reason else (),
        text(about.get("service_tier")),
    )


def finish_reason(about: Mapping[str, Any]) -> str:
    return _first_text(about, _FINISH_KEYS)


def _first_text(about: Mapping[str, Any], keys: Sequence[str]) -> str:
    for found in filter(None, map(about.get, keys)):
        if isinstance(found, str):
            return found
    return ""


def _without_ids(content: Any) -> Any:
    """LangChain gives each block a random id, which would make like images differ."""
    if isinstance(content, str):
        return content
    return [part if isinstance(part, str) else {**part, "id": ""} for part in content]


def _usage(usages: Sequence[Mapping[str, Any] | None]) -> Usage | None:
    inputs = outputs = total = 0
    parts: dict[str, int] = {}
    for usage in filter(None, usages):
        inputs += usage.get("input_tokens") or 0
        outputs += usage.get("output_tokens") or 0
        total += usage.get("total_tokens") or 0
        for side in usage.keys() & _SIDES:
            for name, count in (usage[side] or {}).items():
                # A service tier prefixes its name, as in `priority_cache_read`.
                if part := _PARTS.get((side, name.removeprefix("priority_").removeprefix("flex_"))):
                    parts[part] = parts.get(part, 0) + (count or 0)
    if not (inputs or outputs):
        return None
    if (by_lifetime := parts.pop("by_lifetime", 0)) and not parts.get("cache_write_tokens"):
        parts["cache_write_tokens"] = by_lifetime
    # Some servers leave reasoning out of the output count, but not out of the total.
    return Usage(inputs, max(outputs, total - inputs), **parts)
