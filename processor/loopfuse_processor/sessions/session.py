"""What the processor keeps of one live session, beside the Engine's Watch. All of it is bounded."""

from array import array

from msgspec.structs import astuple

from loopfuse_core.engine import Watch
from loopfuse_core.order import Sequencer
from loopfuse_core.step import Wait
from loopfuse_core.verdict import Verdict
from loopfuse_processor.callbacks import Endpoint
from loopfuse_processor.records import (
    CostPoint,
    SessionSummary,
    SessionView,
    ShownMark,
    ShownVerdict,
    StopState,
)
from loopfuse_processor.telemetry.metrics import Usage

MAX_NAME_CHARS = 1_024
MAX_WRITERS = 64
MAX_OPEN_WAITS = 256
MAX_VERDICTS = 4
MAX_CURVE_POINTS = 32

SessionKey = tuple[str, str]
"""A scope and an id."""


class Writer(Sequencer):
    """One process's part in a session."""

    __slots__ = ("endpoint", "id", "step_ids", "told", "usage", "waits")

    def __init__(self, id: int, run: int, usage: Usage) -> None:
        super().__init__(run)
        self.id = id
        self.usage = usage
        self.step_ids = array("Q")
        self.waits: tuple[Wait, ...] = ()
        self.endpoint: Endpoint | None = None
        self.told: tuple[float, int] | None = None
        """The time of the stop that it was last sent, and the run that was named."""

    def our_time(self, at: float) -> float:
        return at - self.endpoint.clock_ahead_s if self.endpoint else at

    def note_wait(self, wait: Wait) -> None:
        others = [each for each in self.waits if each.id != wait.id]
        self.waits = tuple(others if wait.ended else [*others, wait])[-MAX_OPEN_WAITS:]


class Session:
    __slots__ = (
        "_curve",
        "_risk",
        "_risk_of",
        "halted",
        "key",
        "last_seen_at",
        "nudges_counted",
        "opened_at",
        "opened_by",
        "run_ended_at",
        "run_last_at",
        "run_started_at",
        "run_tool_calls",
        "run_turns",
        "signed",
        "span_id",
        "started_at",
        "trace_id",
        "turns_to_point",
        "unpriced_calls",
        "usage",
        "verdicts",
        "watch",
        "writers",
    )

    def __init__(self, watch: Watch, usage: Usage, now: float, *, signed: bool) -> None:
        self.key: SessionKey = (watch.scope, watch.session)
        self.watch = watch
        self.usage = usage
        self.signed = signed
        self.started_at = self.last_seen_at = now
        self.trace_id = self.span_id = b""
        self.writers: dict[int, Writer] = {}
        self.verdicts: tuple[Verdict, ...] = ()
        self.halted = False
        """Whether this run has had its stop, enforced or not."""
        self.opened_at = 0.0
        self.opened_by: Writer | None = None
        self.run_started_at = self.run_last_at = self.run_ended_at = 0.0
        self.run_turns = self.run_tool_calls = self.unpriced_calls = self.nudges_counted = 0
        self.turns_to_point = 1
        self._curve = array("d")
        self._risk = self._risk_of = 0.0

    def precedes_run(self, writer: Writer, at: float) -> bool:
        """Whether an event is from before this run. One writer's own order needs no clock."""
        return writer is not self.opened_by and writer.our_time(at) < self.opened_at

    def has_step_from_another(self, writer: Writer, step_id: int) -> bool:
        return any(step_id in each.step_ids for each in self.writers.values() if each is not writer)

    def add_cost_point(self) -> None:
        """When the curve is full, every other point goes, and new ones come half as often."""
        curve, watch = self._curve, self.watch
        if len(curve) >= 3 * MAX_CURVE_POINTS:
            kept = (curve[start : start + 3] for start in range(0, len(curve), 6))
            curve = self._curve = sum(kept, array("d"))
        curve.extend((watch.turns, watch.tokens, watch.cost_usd))
        self.turns_to_point = 2 ** (watch.turns // MAX_CURVE_POINTS).bit_length()

    def urgency(self) -> tuple[float, float]:
        """For ranking. A halted session is past saving, so it goes below those that are not."""
        # Most sessions have not moved since the last ranking, and risk is slow to work out.
        if self._risk_of != (changed_at := max(self.last_seen_at, self.opened_at)):
            self._risk, self._risk_of = self.watch.risk, changed_at
        return -1.0 if self.halted else self._risk, self.watch.cost_usd

    def remember(self, verdict: Verdict) -> None:
        self.verdicts = (*self.verdicts, verdict)[-MAX_VERDICTS:]

    def summary(self, stop: StopState | None) -> SessionSummary:
        watch = self.watch
        return SessionSummary(
            *self.key,
            service=watch.service,
            task_type=watch.task_type,
            signed=self.signed,
            started_at=self.started_at,
            last_seen_at=self.last_seen_at,
            turns=watch.turns,
            tokens=watch.tokens,
            cost_usd=watch.cost_usd,
            unpriced_calls=self.unpriced_calls,
            risk=watch.risk,
            stop=stop,
        )

    def view(self, stop: StopState | None, *, live: bool) -> SessionView:
        watch, curve = self.watch, self._curve
        points = [
            CostPoint(int(turn), int(tokens), cost_usd)
            for turn, tokens, cost_usd in zip(curve[::3], curve[1::3], curve[2::3], strict=True)
            if turn < watch.turns
        ]
        points.append(CostPoint(watch.turns, watch.tokens, watch.cost_usd))
        timeline = [ShownMark(*astuple(mark)) for mark in watch.timeline()]
        verdicts = list(map(ShownVerdict.of, self.verdicts))
        return SessionView(self.summary(stop), timeline, points, verdicts, live)
