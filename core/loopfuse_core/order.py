"""One writer's Reports, which come late, twice or never, as one sequence of events.

Each event is given out once and in its place. When a missing one is not worth waiting for, a Gap
stands in for it. If it turns up after all, only what holds wherever it stands is given out: money
that was spent, and the app's own verdict on the run in progress.
"""

from collections.abc import Sequence

from loopfuse_core.step import Gap, Opening, Spend
from loopfuse_core.verdict import Verdict
from loopfuse_core.wire import AnyEvent, Report

PATIENCE_S = 2.0
"""Batches that a Collector's workers send side by side arrive well within this of each other."""
MAX_HELD_EVENTS = 256
MAX_SKIPPED_RANGES = 32


class Sequencer:
    __slots__ = ("_held", "_next", "_skipped", "latest_run", "run", "waiting_since")

    def __init__(self, run: int = 0) -> None:
        self.run = run
        """The writer's run, as of the last event given out."""
        self.latest_run = run
        """The writer's run, as of the newest Report seen."""
        self.waiting_since: float | None = None
        self._next = 0
        self._held: dict[int, tuple[AnyEvent, int]] = {}
        self._skipped: tuple[range, ...] = ()

    def accept(self, report: Report, now: float) -> Sequence[AnyEvent]:
        """The events that can be judged now."""
        if report.run > self.latest_run:
            self.latest_run = report.run
        if report.seq == self._next and self.waiting_since is None:
            self._next += len(report.events)
            self.run = report.run
            return report.events
        late = self._hold(report)
        floor = min(report.floor, report.seq)
        if len(self._held) > MAX_HELD_EVENTS:
            floor = max(self._held)
        return late + self._release(floor, now)

    def expire(self, now: float) -> Sequence[AnyEvent]:
        """Give up on what has been missing for too long."""
        if self.waiting_since is None or now - self.waiting_since < PATIENCE_S:
            return ()
        return self._release(max(self._held), now)

    def _hold(self, report: Report) -> list[AnyEvent]:
        """Keep what is new, each with the run that it follows on. Returns late events of use."""
        late: list[AnyEvent] = []
        run = report.run - sum(isinstance(event, Opening) for event in report.events)
        for seq, event in enumerate(report.events, report.seq):
            if seq >= self._next:
                self._held[seq] = (event, run)
            elif self._still_counts(event, run) and self._claim(seq):
                late.append(event)
            run += isinstance(event, Opening)
        return late

    def _still_counts(self, event: AnyEvent, run: int) -> bool:
        return isinstance(event, Spend) or (isinstance(event, Verdict) and run == self.run)

    def _claim(self, seq: int) -> bool:
        """Whether `seq` was skipped. It is so only once."""
        for index, skipped in enumerate(self._skipped):
            if seq in skipped:
                rest = filter(None, (range(skipped.start, seq), range(seq + 1, skipped.stop)))
                self._skipped = (*self._skipped[:index], *rest, *self._skipped[index + 1 :])
                return True
        return False

    def _release(self, floor: int, now: float) -> list[AnyEvent]:
        """Give out what is in order, skipping whatever is missing below `floor`."""
        events: list[AnyEvent] = []
        for seq in sorted(self._held):
            if seq > max(self._next, floor):
                break
            event, run = self._held.pop(seq)
            if seq > self._next:
                events += self._skip_to(seq, run, event.at)
            events.append(event)
            self._next, self.run = seq + 1, run + isinstance(event, Opening)
        if not self._held:
            self._held, self.waiting_since = {}, None  # An emptied dict keeps its memory.
        elif events or self.waiting_since is None:
            self.waiting_since = now
        return events

    def _skip_to(self, seq: int, run: int, at: float) -> list[AnyEvent]:
        self._skipped = (*self._skipped, range(self._next, seq))[-MAX_SKIPPED_RANGES:]
        # The run count shows that a lost event was an Opening. Without it, two runs would be
        # judged as one, and a stop for the first would fall on the second.
        return [Gap(at), Opening(at, sure=True)] if run > self.run else [Gap(at)]
