"""One call seen by two instrumentations, such as LangChain's and the client's, counts once.

Their spans need not share a trace, so they are matched by what they say. If one library has seen
the same thing three times and another twice, it happened three times.
"""

from collections import Counter
from collections.abc import Hashable

from loopfuse_processor.dialects.recent import Recent
from loopfuse_processor.dialects.sighting import Sighting

MAX_MARKS = 50_000
WINDOW_S = 2.0
"""Twins end within moments of each other: the outer one only converts the reply."""


class _Tally:
    __slots__ = ("by_library", "last_end")

    def __init__(self) -> None:
        self.by_library: Counter[str] = Counter()
        self.last_end = 0.0


class Twins:
    def __init__(self) -> None:
        self._tallies: Recent[Hashable, _Tally] = Recent(MAX_MARKS, _Tally)

    def is_new(self, seen: Sighting, mark: Hashable) -> bool:
        """Count a sighting of `mark`, and say whether it is more than another library has had."""
        tally = self._tallies[seen.source.scope, mark]
        if seen.end - tally.last_end > WINDOW_S:
            tally.by_library.clear()
        tally.last_end = max(tally.last_end, seen.end)
        most = max(tally.by_library.values(), default=0)
        tally.by_library[seen.source.library] += 1
        return tally.by_library[seen.source.library] > most

    def awaits(self, seen: Sighting, mark: Hashable) -> bool:
        """Whether this sighting would be a twin."""
        tally = self._tallies.peek((seen.source.scope, mark))
        if tally is None or seen.end - tally.last_end > WINDOW_S:
            return False
        return tally.by_library[seen.source.library] < max(tally.by_library.values())
