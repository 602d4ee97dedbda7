"""The Responses API, where one model turn is several items."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from loopfuse.openai.api import Api, decode_events, reply_of, text
from loopfuse.request import CHAT, Reply
from loopfuse_core.message import Message, ToolCall, field, fields, read_content, role_of

_ANSWER_DELTA = "response.output_text.delta"
_PROSE_DELTAS = frozenset(
    {_ANSWER_DELTA, "response.reasoning_text.delta", "response.reasoning_summary_text.delta"}
)
_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed", "error"})
_FINISH_REASONS = {"completed": "stop", "incomplete": "length", "failed": "error"}


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: dict[str, Any] | None = None
    response: dict[str, Any] | None = None


_EVENTS = msgspec.json.Decoder(list[_Event])


class StreamReader:
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._items: list[dict[str, Any]] = []
        self._unfinished_text: list[str] = []
        self.complete = False

    def feed(self, events: list[bytes]) -> str:
        prose: list[str] = []
        for event in decode_events(_EVENTS, events):
            if event.type in _PROSE_DELTAS:
                prose.append(text(event.delta))
                if event.type == _ANSWER_DELTA:
                    self._unfinished_text.append(prose[-1])
            elif event.type == "response.output_item.done" and event.item:
                self._items.append(event.item)
                self._unfinished_text.clear()
            else:
                self._response = event.response or self._response
                self.complete |= event.type in _LAST_EVENTS
        return "".join(prose)

    def reply(self) -> Reply:
        so_far = self._items.copy()
        if self._unfinished_text:
            so_far.append({"role": "assistant", "content": "".join(self._unfinished_text)})
        return _read_reply(self._response | {"output": self._response.get("output") or so_far})


def read_items(items: Any) -> Iterator[Message]:
    """Newest first, with the items of each model turn as one Message."""
    if isinstance(items, str):
        yield Message("user", items)
        return
    said: list[str] = []
    calls: list[ToolCall] = []
    for item in map(fields, reversed(items)):
        role, call_id = text(item.get("role")), text(item.get("call_id"))
        is_result = bool(call_id) and text(field(item, "type")).endswith("_output")
        # Two messages in a row with no call after them are two agents' turns.
        if (said or calls) and (is_result or (role and (role != "assistant" or not calls))):
            yield _turn(said, calls)
            said, calls = [], []
        if is_result:
            output = field(item, "output")
            result, attachments = read_content([output] if isinstance(output, dict) else output)
            yield Message("tool", result, call_id=call_id, attachments=attachments)
        elif role == "assistant":
            said.append(read_content(field(item, "content"))[0])
        elif role:
            content, attachments = read_content(field(item, "content"))
            yield Message(role_of(item), content, attachments=attachments)
        elif call_id:
            calls.append(_call(item, call_id))
    if said or calls:
        yield _turn(said, calls)


def _turn(said: list[str], calls: list[ToolCall]) -> Message:
    return Message("assistant", "\n".join(reversed(said)), tuple(reversed(calls)))


def _call(item: Any, call_id: str) -> ToolCall:
    """A function or custom tool, or a built-in one that the app runs, such as a shell."""
    names = ("arguments", "input", "action", "actions", "operation")
    arguments = next(filter(None, (field(item, name) for name in names)), "")
    if not isinstance(arguments, str | dict):
        arguments = str(arguments)
    return ToolCall(call_id, text(field(item, "name")) or text(field(item, "type")), arguments)


def _read_reply(raw: Any) -> Reply:
    output = field(raw, "output")
    message = next(read_items(output if isinstance(output, list) else ()), Message("assistant"))
    reason = "tool_calls" if message.calls else _FINISH_REASONS.get(text(field(raw, "status")))
    return reply_of(fields(raw), (message,), (reason,) if reason else ())


RESPONSES = Api(CHAT, "input", read_items, _read_reply, StreamReader, takes_notes=True)
