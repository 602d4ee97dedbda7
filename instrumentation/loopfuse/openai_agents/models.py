"""Models that do not go through the OpenAI client, such as LiteLLM's or an app's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI, OpenAI

from loopfuse import gate, scope
from loopfuse.faults import contained
from loopfuse.frameworks import sending
from loopfuse.frameworks.sending import Send, Sending
from loopfuse.frameworks.wiring import argument
from loopfuse.openai.api import Server, text
from loopfuse.openai.responses import RESPONSES, read_items
from loopfuse.openai.usage import read_usage
from loopfuse.request import Reply
from loopfuse_core.message import Message, field

Wrapped = Callable[..., Any]


class _Events:
    def __init__(self) -> None:
        self.complete = self.final = False
        self._text: list[str] = []
        self._response: Any = None

    def feed(self, event: Any) -> str:
        if event.type == "response.completed":
            self._response, self.complete, self.final = event.response, True, True
        elif event.type.endswith("_text.delta"):
            self._text.append(event.delta)
            return self._text[-1]
        return ""

    def reply(self) -> Reply:
        if self._response is None:
            return Reply((Message("assistant", "".join(self._text)),))
        return _read_response(self._response)


def get_response(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    plain = partial(wrapped, *args, **kwargs)
    if _is_gated_below(model):
        return plain()
    return sending.result_async(partial(_admit, plain, model), plain, _read_response)


def stream_response(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    plain = partial(wrapped, *args, **kwargs)
    if _is_gated_below(model):
        return plain()
    return sending.stream_async(partial(_admit, plain, model), plain, _Events())


@contained
def _is_gated_below(model: Any) -> bool:
    """The client or model that it passes calls to knows better what they cost."""
    if isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel):
        return True
    held = getattr(model, "__dict__", {}).values()
    parts = (part for each in held for part in (each[:1] if type(each) is list else [each]))
    return any(isinstance(part, Model | AsyncOpenAI | OpenAI) for part in parts)


@contained
def _admit(plain: partial[Any], model: Any) -> Sending | None:
    if scope.open_call.get():
        return None
    # LiteLLM's names are `provider/model`.
    provider, _, name = text(field(model, "model")).rpartition("/")
    body = {
        "model": name,
        "input": argument(plain.args, plain.keywords, 1, "input"),
        "instructions": argument(plain.args, plain.keywords, 0, "system_instructions"),
        "previous_response_id": plain.keywords.get("previous_response_id"),
    }
    server = Server(provider.partition("/")[0] or type(model).__name__)
    call = gate.admit(RESPONSES.request(body, server))
    return Sending(call, plain, _with_note(plain, body, call.note) if call.note else None)


@contained
def _with_note(plain: partial[Any], body: dict[str, Any], note: str) -> Send:
    items = RESPONSES.with_note(body, note)["input"]
    if "input" in plain.keywords:
        return partial(plain, input=items)
    instructions, _, *rest = plain.args
    return partial(plain.func, instructions, items, *rest, **plain.keywords)


def _read_response(response: Any) -> Reply:
    message = next(read_items(response.output), None) or Message("assistant")
    return Reply((message,), read_usage(response.usage), text(field(response, "response_id")))
