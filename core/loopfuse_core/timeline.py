"""A session's recent Steps, for a person to look at. No rule reads them."""

from zlib import crc32

import msgspec
from msgspec import Struct

from loopfuse_core import receipt
from loopfuse_core.step import Call, ErrorClass, Step

STEPS = 32
_STEPS_A_PAGE = 8
_FIRST_CALLS = slice(3)


class Mark(Struct, frozen=True, gc=False):
    """One Step of a timeline."""

    turn: int
    at: float
    branch: int
    agent: str
    tools: tuple[str, ...]
    action: int
    """Equal for like actions."""
    stale: bool
    error: ErrorClass
    tokens: int
    cost_usd: float | None


_Packed = tuple[int, receipt.Receipt, bool, float, int, str, tuple[Call, ...], bytes, ErrorClass]
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[_Packed]).decode
_EMPTY_ARRAY = 0x90
"""In MessagePack. With the count of its items added, it is the head of a short array."""


class Timeline:
    """Nearly no Step is ever looked at, so each is only packed, to a tenth of its size."""

    __slots__ = ("_count", "_full_pages", "_page")

    def __init__(self) -> None:
        self._page, self._count = b"", 0
        self._full_pages: tuple[bytes, ...] = ()

    def add(self, step: Step, paid: receipt.Receipt, stale: bool) -> None:
        calls, agent, error = step.calls[_FIRST_CALLS], step.agent, step.error
        packed = (step.id, paid, stale, step.at, step.branch, agent, calls, step.action, error)
        self._page += _pack(packed)
        self._count += 1
        if self._count == _STEPS_A_PAGE:
            self._full_pages = self._pages()[-STEPS // _STEPS_A_PAGE :]
            self._page, self._count = b"", 0

    def marks(self) -> list[Mark]:
        """Oldest first."""
        return [_mark(each) for page in self._pages() for each in _unpack(page)][-STEPS:]

    def step_ids(self) -> list[int]:
        return [each[0] for page in self._pages() for each in _unpack(page)]

    def _pages(self) -> tuple[bytes, ...]:
        return *self._full_pages, (_EMPTY_ARRAY + self._count).to_bytes() + self._page


def _mark(packed: _Packed) -> Mark:
    _, paid, stale, at, branch, agent, calls, action, error = packed
    tools = tuple(call.tool for call in calls)
    turn, tokens, cost_usd = receipt.read(paid)
    return Mark(turn, at, branch, agent, tools, crc32(action), stale, error, tokens, cost_usd)
