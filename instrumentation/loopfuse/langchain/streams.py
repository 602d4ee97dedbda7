"""Putting a streamed reply together, at a fraction of the cost of adding LangChain's chunks."""

from typing import Any

from loopfuse.langchain import messages
from loopfuse.openai.api import text
from loopfuse.request import Reply
from loopfuse_core.message import Message, ToolCall

_CALL_BLOCKS = ("tool_call", "invalid_tool_call")


class _Reader:
    def __init__(self) -> None:
        self.complete = self.final = False
        self._text: list[str] = []
        self._calls: list[list[Any]] = []
        """The id, name and arguments of each."""
        self._usages: list[Any] = []
        self._about: dict[str, Any] = {}

    def reply(self) -> Reply:
        calls = tuple(ToolCall(id, name, arguments or {}) for id, name, arguments in self._calls)
        message = Message("assistant", "".join(self._text), calls)
        return messages.reply_of((message,), self._usages, self._about)


class Chunks(_Reader):
    """The generation chunks of a chat model or a plain LLM."""

    def __init__(self) -> None:
        super().__init__()
        self._call_at: dict[int | None, list[Any]] = {}

    def feed(self, chunk: Any) -> str:
        held = chunk.__dict__  # A pydantic model's attributes are slow to read.
        if about := held["generation_info"]:
            self._learn(about)
        if (message := held.get("message")) is None:
            self._text.append(chunk.text)
            return self._text[-1]
        fields = message.__dict__
        if about := fields["response_metadata"]:
            self._learn(about)
        if usage := fields.get("usage_metadata"):
            self._usages.append(usage)
        for piece in fields.get("tool_call_chunks") or ():
            self._add_to_call(piece)
        self._text.append(messages.said(fields["content"]))
        return self._text[-1] or _reasoning(message)

    def _learn(self, about: dict[str, Any]) -> None:
        if not about.items() <= self._about.items():
            self._about |= {key: value for key, value in about.items() if value}
            self.complete = bool(messages.finish_reason(self._about))

    def _add_to_call(self, piece: Any) -> None:
        index, id = piece.get("index"), piece.get("id") or ""
        call = self._call_at.get(index)
        # Some servers number no calls, or give every call the number 0.
        if call is None or index is None or (id and call[0] and id != call[0]):
            call = self._call_at[index] = ["", "", ""]
            self._calls.append(call)
        call[0] = call[0] or id
        call[1] += piece.get("name") or ""
        call[2] += piece.get("args") or ""


class Events(_Reader):
    """The content-block protocol, from a model that speaks it natively."""

    def feed(self, event: Any) -> str:
        match event["event"]:
            case "message-start":
                self._about = {**(event.get("metadata") or {}), "id": event.get("id")}
            case "content-block-delta":
                delta = event["delta"]
                self._text.append(text(delta.get("text")))
                return self._text[-1] or text(delta.get("reasoning"))
            case "content-block-finish" if event["content"]["type"] in _CALL_BLOCKS:
                call = event["content"]
                self._calls.append([call.get("id") or "", call.get("name") or "", call.get("args")])
            case "message-finish":
                self._usages.append(event.get("usage"))
                self._about["finish_reason"] = event.get("finish_reason")
                self.complete = self.final = True
        return ""


def _reasoning(message: Any) -> str:
    if isinstance(message.content, str):
        return text(message.additional_kwargs.get("reasoning_content"))
    blocks = [block for block in message.content if isinstance(block, dict)]
    return "".join([text(block.get("thinking") or block.get("reasoning")) for block in blocks])
