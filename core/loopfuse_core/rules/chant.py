"""`chant`: a stream that repeats itself. It is checked in the app, which alone sees the text."""

import re

from loopfuse_core.verdict import Evidence

NAME = "chant"

_PROBE_CHARS = 48
_WINDOW_CHARS = 24_000
_LEAST_REPEATS = 8
_LEAST_CHARS = 2_000
"""Longer than any ruler, refrain or padding that is written on purpose."""
_LEAST_CHARS_OF_DATA = 16_000
"""A table of zeros or of like rows is exactly periodic too, so it gets far longer."""
_LEAST_LETTERS = 0.6
_DATA_MARKS = frozenset("|{}[]<>=\t_")
_DATA_LINE = re.compile(r"\w\(|[a-z],[a-z]|\n[-*] ", re.ASCII)
"""A call, a row of CSV, or an item of a list."""


class Chant:
    """Finds a passage repeated exactly, back to back. Rows, items and code that differ are not."""

    __slots__ = ("_tail",)

    def __init__(self) -> None:
        self._tail = ""

    def feed(self, text: str) -> Evidence | None:
        tail = self._tail = (self._tail + text)[-_WINDOW_CHARS:]
        if len(tail) < _LEAST_CHARS:
            return None
        # A chant's end occurred a whole number of periods ago. The nearest occurrence may lie
        # inside the period, so look back beyond the least length, with a probe that long.
        reach = len(tail) - _WINDOW_CHARS // _LEAST_REPEATS - _LEAST_CHARS
        if tail.rfind(tail[-_PROBE_CHARS:], max(reach, 0), -1) < 0:
            return None
        probe = tail[-_LEAST_CHARS // 2 :]
        found = tail.rfind(probe, max(reach, 0), -1)
        if found < 0:
            return None
        period = len(tail) - len(probe) - found
        unit = tail[-period:]
        least = _LEAST_CHARS if _is_prose(unit) else _LEAST_CHARS_OF_DATA
        repeats = max(_LEAST_REPEATS, -(-least // period))
        if not tail.endswith(unit * repeats):
            return None
        return Evidence(f"The reply repeated the same {period} characters {repeats} times running.")


def _is_prose(unit: str) -> bool:
    if not _DATA_MARKS.isdisjoint(unit) or _DATA_LINE.search(unit * 2):
        return False
    return sum(char.isalpha() or char > "\x7f" for char in unit) >= _LEAST_LETTERS * len(unit)
