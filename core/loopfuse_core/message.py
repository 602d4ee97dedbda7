"""One provider-neutral chat message: the text that fingerprints are taken from.

Messages hold users' content, so they never leave the process that reads them.
"""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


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


def field(source: Any, name: str) -> Any:
    """Read from a dictionary or a client's model alike: apps mix both in one history."""
    return source.get(name) if isinstance(source, dict) else getattr(source, name, None)


def role_of(raw: Any) -> Role:
    return _ROLES.get(field(raw, "role"), "system")


def from_chat(raw: Any) -> Message:
    """Read a message in OpenAI's Chat Completions format."""
    role = role_of(raw)
    text, attachments = read_content(field(raw, "content"))
    if role != "assistant":
        call_id = field(raw, "tool_call_id") or ""
        return Message(role, text, call_id=call_id, attachments=attachments)
    calls = tuple(map(_tool_call, field(raw, "tool_calls") or ()))
    if legacy := field(raw, "function_call"):
        calls += (ToolCall("", field(legacy, "name") or "", field(legacy, "arguments") or ""),)
    text = text or field(raw, "refusal") or ""
    return Message(role, text, calls, agent=field(raw, "name") or "", attachments=attachments)


def read_content(content: Any) -> tuple[str, tuple[str, ...]]:
    """Split content, plain or in parts, into its text and its attachments."""
    if isinstance(content, str):
        return content, ()
    if not isinstance(content, list | tuple):
        return ("" if content is None else str(content)), ()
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
    function = field(raw, "function") or field(raw, "custom")
    arguments = field(function, "arguments") or field(function, "input") or ""
    return ToolCall(field(raw, "id") or "", field(function, "name") or "", arguments)


def _leaves(part: Any) -> list[str]:
    if isinstance(part, dict):
        return [leaf for value in part.values() for leaf in _leaves(value)]
    return [str(part)]
