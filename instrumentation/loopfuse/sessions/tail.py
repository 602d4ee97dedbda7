"""The end of a request's history, read no further back than it must be."""

import math
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct

from loopfuse_core.message import Message, answers_in

_CONTEXT_MESSAGES = 3
"""Enough to tell two conversations apart, and few enough to survive a small sliding window."""
_MAX_USER_MESSAGES = 16
"""After this many in a row, no reply of the model's is near enough to matter."""
_MARKED_CHARACTERS = 200
_id_of = attrgetter("id")


class Exchange(Struct, frozen=True):
    """A model's reply and what came back to it: the content of one Step."""

    reply: Message
    answers: list[Message]


class Tail(Struct):
    """Positions count back from 0, the newest message. System messages are passed over."""

    _unread: Iterator[Message]
    _is_thorough: bool
    """Be so after a stop, or an app that adds a message at each retry would escape."""
    _read: list[Message] = []
    _trailing: list[Message] = []
    newest: Message | None = None
    marks: tuple[int, ...] = ()
    """Of the last few messages, by which the next request will be known to follow this one."""

    def __post_init__(self) -> None:
        self.at(_CONTEXT_MESSAGES - 1)
        if self._read:
            self.newest, self.marks = self._read[0], tuple(map(mark, self._read))

    def at(self, position: int) -> Message | None:
        read = self._read
        if position < len(read):
            return read[position]
        for message in self._unread:
            if message.role != "system":
                read.append(message)
                if position < len(read):
                    return message
            elif not read:
                self._trailing.insert(0, message)
        return None

    def context(self, start: int, length: int = _CONTEXT_MESSAGES) -> tuple[int, ...]:
        """Marks of the few messages from `start` back."""
        if start + length <= _CONTEXT_MESSAGES:
            return self.marks[start : start + length]
        self.at(start + length - 1)
        return tuple(map(mark, self._read[start : start + length]))

    def exchanges(self) -> Iterator[tuple[Exchange, int]]:
        """Newest first, each with the position of the message before its reply."""
        start = position = users = 0
        most_users = math.inf if self._is_thorough else _MAX_USER_MESSAGES
        while users < most_users and (message := self.at(position)):
            position += 1
            if message.role == "assistant":
                after = self._read[start : position - 1][::-1]
                if self._trailing and not start:
                    after = answers_in(after + self._trailing)
                yield Exchange(message, after), position
                start, users = position, 0
            elif message.role == "user":
                users += 1

    def last_words_of_user(self) -> tuple[int, ...]:
        """Marks that change when a user speaks again, and not as the agent works on."""
        position = 0
        while (message := self.at(position)) and message.role != "user":
            position += 1
        return self.context(position, 2)


def mark(message: Message) -> int:
    """Tells messages apart within this process, in the same time at any size."""
    text = message.text
    if len(text) > 2 * _MARKED_CHARACTERS:
        text = f"{text[:_MARKED_CHARACTERS]}{len(text)}{text[-_MARKED_CHARACTERS:]}"
    return hash((text, message.call_id, *map(_id_of, message.calls)))
