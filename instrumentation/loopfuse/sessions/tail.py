"""The end of a request's history, read no further back than it must be."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from loopfuse_core.message import Message, answers_in

_CONTEXT_MESSAGES = 3
"""Enough to tell two conversations apart, and few enough to survive a small sliding window."""
_MAX_USER_MESSAGES = 16
"""After this many in a row, no reply of the model's is near enough to matter."""
_MARKED_CHARACTERS = 200


class Exchange(NamedTuple):
    """A model's reply and what came back to it: the content of one Step."""

    reply: Message
    answers: list[Message]


class Tail:
    """Positions count back from 0, the newest message. System messages are passed over."""

    __slots__ = ("_max_users", "_read", "_trailing", "_unread")

    def __init__(self, newest_first: Iterator[Message], *, thorough: bool = False) -> None:
        """Be `thorough` after a stop, or an app that adds a message at each retry would escape."""
        self._max_users = math.inf if thorough else _MAX_USER_MESSAGES
        self._read: list[Message] = []
        self._trailing: list[Message] = []
        self._unread = newest_first

    def at(self, position: int) -> Message | None:
        read = self._read
        while len(read) <= position:
            message = next(self._unread, None)
            if message is None:
                return None
            if message.role != "system":
                read.append(message)
            elif not read:
                self._trailing.insert(0, message)
        return read[position]

    def context(self, start: int = 0) -> tuple[int, ...]:
        """Marks of the few messages from `start` back."""
        self.at(start + _CONTEXT_MESSAGES - 1)
        return tuple(map(mark, self._read[start : start + _CONTEXT_MESSAGES]))

    def exchanges(self) -> Iterator[tuple[Exchange, int]]:
        """Newest first, each with the position of the message before its reply."""
        start = position = users = 0
        while (message := self.at(position)) and users < self._max_users:
            position += 1
            users += message.role == "user"
            if message.role == "assistant":
                after = self._read[start : position - 1][::-1] + self._trailing * (not start)
                yield Exchange(message, answers_in(after)), position
                start, users = position, 0

    def last_words_of_user(self) -> tuple[int, ...]:
        """Marks that change when a user speaks again, and not as the agent works on."""
        position = 0
        while (message := self.at(position)) and message.role != "user":
            position += 1
        return self.context(position)[:2]


def mark(message: Message) -> int:
    """Tells messages apart within this process, in the same time at any size."""
    text = message.text
    if len(text) > 2 * _MARKED_CHARACTERS:
        text = f"{text[:_MARKED_CHARACTERS]}{len(text)}{text[-_MARKED_CHARACTERS:]}"
    return hash((text, message.call_id, *[call.id for call in message.calls]))
