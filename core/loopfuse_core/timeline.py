"""A session's recent Steps, for a person to look at. No rule reads them."""

from zlib import crc32

import msgspec
from msgspec import Struct

from loopfuse_core.step import Call, ErrorClass, Spend, Step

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


_Packed = tuple[int, Spend | None, bool, float, int, str, tuple[Call, ...], bytes, ErrorClass]
_pack_into = msgspec.msgpack.Encoder().encode_into
_unpack = msgspec.msgpack.Decoder(list[_Packed]).decode
_EMPTY_ARRAY, _AT_THE_END = b"\x90", -1
_FULL = _EMPTY_ARRAY[0] + _STEPS_A_PAGE


class Timeline:
    """Nearly no Step is ever looked at, so each is only packed, to a tenth of its size."""

    __slots__ = ("_full_pages", "_page")

    def __init__(self) -> None:
        self._page = bytearray(_EMPTY_ARRAY)
        """A MessagePack array, whose first byte counts its items."""
        self._full_pages: tuple[bytes, ...] = ()

    def add(self, step: Step, turn: int, spend: Spend | None, stale: bool) -> None:
        page, calls, agent = self._page, step.calls[_FIRST_CALLS], step.agent
        packed = (turn, spend, stale, step.at, step.branch, agent, calls, step.action, step.error)
        _pack_into(packed, page, _AT_THE_END)
        page[0] += 1
        if page[0] == _FULL:
            self._full_pages = (*self._full_pages, bytes(page))[-STEPS // _STEPS_A_PAGE :]
            self._page = bytearray(_EMPTY_ARRAY)

    def marks(self) -> list[Mark]:
        """Oldest first."""
        pages = (*self._full_pages, bytes(self._page))
        return [_mark(each) for page in pages for each in _unpack(page)][-STEPS:]


def _mark(packed: _Packed) -> Mark:
    turn, spend, stale, at, branch, agent, calls, action, error = packed
    tools = tuple(call.tool for call in calls)
    used = (spend.input_tokens + spend.output_tokens, spend.cost_usd) if spend else (0, None)
    return Mark(turn, at, branch, agent, tools, crc32(action), stale, error, *used)
