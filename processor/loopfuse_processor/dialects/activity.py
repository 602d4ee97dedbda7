"""What a span can stand for, whatever its dialect."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from msgspec import Struct

from loopfuse_core.message import Message
from loopfuse_core.pricing import Usage


class Tail(Struct, frozen=True):
    """The end of a request's history: all that is new since the call before it."""

    length: int = 0
    """Messages in the whole history."""
    reply: Message | None = None
    """The model's last turn."""
    reply_at: int = 0
    """Messages before that turn: the length of the request that it answered."""
    cue: Message | None = None
    """The message before that turn."""
    answers: tuple[Message, ...] = ()
    """The messages after it."""


class ModelCall(Struct, frozen=True):
    model: str
    provider: str
    usage: Usage
    tail: Tail
    reply: Message | None
    is_turn: bool = True
    """False for embeddings."""


class ToolRun(Struct, frozen=True):
    name: str
    arguments: str | None
    """None where it was not recorded; likewise `result`."""
    result: str | None


class Enclosure(Struct, frozen=True):
    """A span around other work: a whole agent, or one step of a framework's graph."""

    is_agent: bool


Activity = ModelCall | ToolRun | Enclosure


class Reading(Struct, frozen=True):
    """What a dialect makes of one span."""

    activity: Activity
    conversation: str
    agent: str


def read_tail(history: Sequence[Any], read: Callable[[Any], list[Message]]) -> Tail:
    """Read backwards to the model's last turn, so that cost does not grow with the history."""
    after: list[list[Message]] = []
    turn: list[list[Message]] = []
    for index in reversed(range(len(history))):
        messages = read(history[index])
        if not messages:
            continue
        if messages[0].role == "assistant":
            turn.append(messages)
        elif turn:
            return _tail(len(history), turn, index + 1, messages[-1], after)
        else:
            after.append(messages)
    return _tail(len(history), turn, 0, None, after)


def one_turn(messages: Sequence[Message]) -> Message | None:
    """Join a turn that came in pieces, as the Responses API gives one message for each call."""
    if not messages:
        return None
    return Message(
        "assistant",
        next((message.text for message in messages if message.text), ""),
        tuple(call for message in messages for call in message.calls),
        agent=messages[0].agent,
    )


def _tail(
    length: int,
    turn: list[list[Message]],
    reply_at: int,
    cue: Message | None,
    after: list[list[Message]],
) -> Tail:
    reply = one_turn(list(chain.from_iterable(reversed(turn))))
    return Tail(length, reply, reply_at, cue, tuple(chain.from_iterable(reversed(after))))
