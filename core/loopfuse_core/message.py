"""One provider-neutral chat message: the text that fingerprints are taken from.

Messages hold users' content, so they never leave the process that reads them.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_NO_FIELDS: Mapping[str, Any] = MappingProxyType({})


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str | Mapping[str, Any]
    """As the provider gave them: JSON text (perhaps broken), free text, or already parsed."""


class Failure(Struct, frozen=True):
    """What the caller knows for certain of a failed tool call, whatever its text says."""

    exception_types: tuple[str, ...] = ()
    """Class names of the exception, most specific first."""
    status: int | None = None
    """An HTTP status."""


class Message(Struct, frozen=True):
    role: Role
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool's result, the call that it answers."""
    agent: str = ""
    attachments: tuple[str, ...] = ()
    """Images, audio and files, as URLs or encoded data: compared exactly, never read as text."""
    failure: Failure | None = None


def fields(source: Any) -> Mapping[str, Any]:
    """A dictionary or a client's model alike, since apps mix both in one history."""
    if isinstance(source, dict):
        return source
    # Not `getattr` for each name: a pydantic model takes microseconds to say that it lacks one.
    if extra := getattr(source, "__pydantic_extra__", None):
        return {**source.__dict__, **extra}
    return getattr(source, "__dict__", _NO_FIELDS)


def field(source: Any, name: str) -> Any:
    return source.get(name) if isinstance(source, dict) else getattr(source, name, None)


def role_of(raw: Any) -> Role:
    return _ROLES.get(field(raw, "role"), "system")


def from_chat(raw: Any) -> Message:
    """Read a message in OpenAI's Chat Completions format."""
    get = (raw if type(raw) is dict else fields(raw)).get
    role, text = _ROLES.get(get("role", ""), "system"), get("content")
    attachments: tuple[str, ...] = ()
    if type(text) is not str:
        text, attachments = read_content(text)
    if role != "assistant":
        return Message(role, text, (), get("tool_call_id") or "", "", attachments)
    calls = tuple(map(_tool_call, wanted)) if (wanted := get("tool_calls")) else ()
    if legacy := get("function_call"):
        calls += (_tool_call({"function": legacy}),)
    return Message(role, text or get("refusal") or "", calls, "", get("name") or "", attachments)


def answers_in(after: list[Message]) -> list[Message]:
    """Of the messages after a reply, its results. System messages are, only where none other is."""
    answers = [message for message in after if message.role != "system"]
    return answers or [Message("user", message.text) for message in after]


def read_content(content: Any) -> tuple[str, tuple[str, ...]]:
    """Split content, plain or in parts, into its text and its attachments."""
    if isinstance(content, str):
        return content, ()
    if content is None:
        return "", ()
    if not isinstance(content, list | tuple):
        return str(content), ()
    texts: list[str] = []
    attachments: list[str] = []
    for part in content:
        text = part if isinstance(part, str) else field(part, "text")
        if isinstance(text, str):
            texts.append(text)
        else:
            attachments += _leaves(part)
    return "\n".join(texts), tuple(attachments)


def _tool_call(raw: Any) -> ToolCall:
    call = fields(raw)
    function = fields(call.get("function") or call.get("custom"))
    arguments = function.get("arguments") or function.get("input") or ""
    return ToolCall(call.get("id") or "", function.get("name") or "", arguments)


def _leaves(part: Any) -> list[str]:
    if isinstance(part, dict):
        return [leaf for value in part.values() for leaf in _leaves(value)]
    return [str(part)]
