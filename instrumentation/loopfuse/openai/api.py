"""What the adapter needs to know of each API, and the parts that the APIs share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from opentelemetry.util.types import AttributeValue

from loopfuse.openai.usage import read_usage
from loopfuse.request import EMBEDDINGS, Reply, Request
from loopfuse_core.message import Message, field

Body = Mapping[str, Any]

_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "seed": "gen_ai.request.seed",
    "n": "gen_ai.request.choice.count",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "max_tokens": "gen_ai.request.max_tokens",
    "max_completion_tokens": "gen_ai.request.max_tokens",
    "max_output_tokens": "gen_ai.request.max_tokens",
}
_NUMBERS, _HISTORIES = (int, float), (list, str, tuple)


class Server(Struct, frozen=True):
    provider: str = "openai"
    url: str = ""
    attributes: Mapping[str, AttributeValue] = {}


class StreamReader(Protocol):
    complete: bool
    """Whether the reply has ended, though usage may still follow."""

    def feed(self, events: list[bytes]) -> str:
        """Take events as JSON, and return the prose in them."""

    def reply(self) -> Reply: ...


@dataclass(frozen=True)
class Api:
    operation: str
    history_key: str
    read_history: Callable[[Any], Iterator[Message]]
    """Newest first, from the text or list under `history_key`."""
    read_reply: Callable[[Any], Reply]
    """From the client's model or from plain JSON."""
    stream_reader: Callable[[], StreamReader] | None = None
    takes_notes: bool = False

    def request(self, body: Body, server: Server) -> Request:
        history = body.get(self.history_key)
        if not isinstance(history, _HISTORIES):
            history = ()  # An iterator is the client's to drain.
        attributes = dict(server.attributes)
        for name in _SETTINGS.keys() & body.keys():
            if isinstance(body[name], _NUMBERS):
                attributes[_SETTINGS[name]] = body[name]
        request = Request(
            self.operation,
            server.provider,
            text(body.get("model")),
            partial(self.read_history, history),
            1 if isinstance(history, str) else len(history),
            attributes,
            rest={**body, self.history_key: None},
            api_url=server.url,
            is_turn=self.operation != EMBEDDINGS,
        )
        return continuing(request, body)

    def with_note(self, body: Body, note: str) -> Body:
        history = body.get(self.history_key)
        if isinstance(history, str):
            history = [{"role": "user", "content": history}]
        if not (self.takes_notes and isinstance(history, Sequence)):
            return body
        return {**body, self.history_key: [*history, {"role": "user", "content": note}]}


def continuing(request: Request, body: Body) -> Request:
    """With what the body names of a history that the provider keeps."""
    if previous_id := body.get("previous_response_id"):
        request.previous_id = text(previous_id)
    if conversation := body.get("conversation"):
        request.conversation = text(field(conversation, "id") or conversation)
    return request


def text(value: object) -> str:
    """A field may also hold None, or one of the client's markers for "not given"."""
    return value if isinstance(value, str) else ""


def reply_of(
    raw: Mapping[str, Any], choices: tuple[Message, ...], finish_reasons: tuple[str, ...]
) -> Reply:
    get = raw.get
    return Reply(
        choices,
        read_usage(get("usage")),
        text(get("id")),
        text(get("model")),
        finish_reasons,
        text(get("service_tier")),
    )


def decode_events[T](decoder: msgspec.json.Decoder[list[T]], events: list[bytes]) -> list[T]:
    """All in one call where possible. An event of an odd shape is passed over."""
    with suppress(ValueError):
        return decoder.decode(b"[%b]" % b",".join(events))
    decoded: list[T] = []
    for event in events:
        with suppress(ValueError):
            decoded += decoder.decode(b"[%b]" % event)
    return decoded
