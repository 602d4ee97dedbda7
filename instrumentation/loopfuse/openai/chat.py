"""Chat Completions, with the older text completions and embeddings."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from loopfuse.openai.api import Api, decode_events, reply_of
from loopfuse.request import CHAT, EMBEDDINGS, Reply
from loopfuse_core.message import Message, ToolCall, fields, from_chat


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallDelta] | None = None
    function_call: _Function | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: tuple[_Choice, ...] | None = None
    usage: dict[str, Any] | None = None


_CHUNKS = msgspec.json.Decoder(list[_Chunk])
_WHOLE_CHUNKS = msgspec.json.Decoder(list[dict[str, Any]])
_finish_reason = attrgetter("finish_reason")


class _Draft:
    """One choice of a stream, so far."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: dict[object, tuple[str, str, list[str]]] = {}
        self.finish_reason = ""
        self._heard = 0

    def unheard(self) -> str:
        """The text that has come since this was last asked."""
        start, self._heard = self._heard, len(self.text)
        return "".join(self.text[start:])

    def add_call(self, delta: _CallDelta) -> None:
        # Some servers number no calls, or give every call the number 0.
        function = delta.function or _Function()
        slot: object = delta.index
        known = self.calls.get(slot)
        if known and delta.id and delta.id != known[0] and function.name:
            self.calls[object()] = self.calls.pop(slot)
        call = self.calls.setdefault(slot, (delta.id or "", function.name or "", []))
        call[2].append(function.arguments or "")

    def message(self) -> Message:
        calls = tuple(ToolCall(id, name, "".join(parts)) for id, name, parts in self.calls.values())
        return Message("assistant", "".join(self.text), calls)


class _StreamReader:
    def __init__(self) -> None:
        self._drafts: defaultdict[int | None, _Draft] = defaultdict(_Draft)
        self._head: dict[str, Any] = {}
        self._usage: dict[str, Any] | None = None
        self.complete = False

    def feed(self, events: list[bytes]) -> str:
        drafts, thoughts = self._drafts, []
        # Nearly every chunk repeats the id and the model, so they are read from a few.
        for whole in decode_events(_WHOLE_CHUNKS, events[-2:]):
            self._head = whole if whole.get("id") else self._head
        for chunk in decode_events(_CHUNKS, events):
            if chunk.usage:
                self._usage = chunk.usage
            for choice in chunk.choices or ():
                draft, delta = drafts[choice.index], choice.delta or _Delta(choice.text)
                if delta.content:
                    draft.text.append(delta.content)
                elif not choice.index:
                    thoughts.append(delta.reasoning_content or delta.reasoning or "")
                if delta.tool_calls or delta.function_call:
                    for call in delta.tool_calls or [_CallDelta(function=delta.function_call)]:
                        draft.add_call(call)
                if choice.finish_reason:
                    draft.finish_reason = choice.finish_reason
                    self.complete = all(map(_finish_reason, drafts.values()))
        first = drafts.get(0) or drafts.get(None)
        return "".join(thoughts) + (first.unheard() if first else "")

    def reply(self) -> Reply:
        drafts = self._drafts.values()
        reasons = tuple(filter(None, map(_finish_reason, drafts)))
        messages = tuple(map(_Draft.message, drafts))
        return reply_of(self._head | {"usage": self._usage}, messages, reasons)


def _read_reply(raw: Any) -> Reply:
    whole, messages, reasons = fields(raw), [], []
    for each in whole.get("choices") or ():
        choice = fields(each)
        message = choice.get("message") or {"role": "assistant", "content": choice.get("text")}
        messages.append(from_chat(message))
        if reason := choice.get("finish_reason"):
            reasons.append(str(reason))
    reply = reply_of(whole, tuple(messages), tuple(reasons))
    reply.is_kept = False
    return reply


def _messages(history: Any) -> Iterator[Message]:
    return map(from_chat, reversed(history))


def _prompts(history: Any) -> Iterator[Message]:
    prompts = [history] if isinstance(history, str) else reversed(history)
    return (Message("user", str(prompt)) for prompt in prompts)


CHAT_COMPLETIONS = Api(CHAT, "messages", _messages, _read_reply, _StreamReader, takes_notes=True)
TEXT_COMPLETIONS = Api("text_completion", "prompt", _prompts, _read_reply, _StreamReader)
TEXT_EMBEDDINGS = Api(EMBEDDINGS, "input", _prompts, _read_reply)
