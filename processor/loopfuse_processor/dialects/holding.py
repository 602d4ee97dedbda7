"""Spans wait here for those that began before them and arrive after."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from loopfuse_processor.dialects.sighting import Sighting

HOLD_S = 6.0
"""A little over the SDK's 5 s between exports: a span's parent or twin may be in the next one."""
ORPHAN_HOLD_S = 60.0
"""How long a call waits for the one that it continues, which a Collector may be retrying."""
MAX_SPANS = 20_000
MAX_CHARS = 64 * 2**20
_LEFT_AFTER_OVERFLOW = 0.97
"""Making a little room at a time keeps each pause short."""


@dataclass(slots=True, eq=False)
class Held:
    seen: Sighting | None
    """None once it has been let go."""
    chars: int
    arrived: float
    next_look: float


@dataclass(frozen=True, slots=True)
class Due:
    held: Held
    seen: Sighting
    may_wait: bool


class Holding:
    """The cost of a look follows the traces that are due, not all that is held."""

    def __init__(self) -> None:
        self._queue: deque[Held] = deque()
        self._by_trace: defaultdict[bytes, dict[Held, Sighting]] = defaultdict(dict)
        self._spans = self._chars = 0

    def add(self, seen: Sighting, now: float) -> None:
        held = Held(seen, seen.held_chars(), now, now + HOLD_S)
        self._queue.append(held)
        self._by_trace[seen.trace_id][held] = seen
        self._spans += 1
        self._chars += held.chars

    def remove(self, due: Due) -> None:
        trace = self._by_trace[due.seen.trace_id]
        del trace[due.held]
        if not trace:
            del self._by_trace[due.seen.trace_id]
        due.held.seen = None
        self._spans -= 1
        self._chars -= due.held.chars

    def beside(self, due: list[Due]) -> Iterator[Sighting]:
        """All that is held of these spans' traces."""
        for trace_id in dict.fromkeys(each.seen.trace_id for each in due):
            yield from self._by_trace[trace_id].values()

    def due_at(self, now: float) -> list[Due]:
        """Whatever the caller does not remove comes up again after another HOLD_S."""
        ready, overdue = [], []
        while self._queue and self._queue[0].next_look <= now:
            held = self._queue.popleft()
            if held.seen:
                ready.append(held.seen)
                if now - held.arrived >= ORPHAN_HOLD_S:
                    overdue.append(held.seen)
                held.next_look = now + HOLD_S
                self._queue.append(held)
        return self._in_order(ready, overdue)

    def overflow(self) -> list[Due]:
        """The oldest, if there is too much. The caller must remove them all."""
        is_full = self._spans > MAX_SPANS or self._chars > MAX_CHARS
        return self.beyond(_LEFT_AFTER_OVERFLOW) if is_full else []

    def beyond(self, share: float) -> list[Due]:
        spans, chars, oldest = self._spans, self._chars, []
        while spans > share * MAX_SPANS or chars > share * MAX_CHARS:
            held = self._queue.popleft()
            if held.seen:
                oldest.append(held.seen)
                spans, chars = spans - 1, chars - held.chars
        return self._in_order(oldest, oldest)

    def _in_order(self, ready: list[Sighting], overdue: list[Sighting]) -> list[Due]:
        """A span that came late goes with those of its trace that began after it."""
        ready_until, overdue_until = _last_starts(ready), _last_starts(overdue)
        due = [
            Due(held, seen, may_wait=seen.start > overdue_until.get(trace_id, -1))
            for trace_id, until in ready_until.items()
            for held, seen in self._by_trace[trace_id].items()
            if seen.start <= until
        ]
        return sorted(due, key=lambda each: (each.seen.start, -each.seen.end))


def _last_starts(sightings: list[Sighting]) -> dict[bytes, float]:
    return {seen.trace_id: seen.start for seen in sorted(sightings, key=lambda seen: seen.start)}
