"""What the processor keeps of one live session, beside the Engine's Watch. All of it is bounded."""

import struct
from array import array

from loopfuse_core.engine import Watch
from loopfuse_core.order import Sequencer
from loopfuse_core.step import Spend, Wait
from loopfuse_core.timeline import Timeline
from loopfuse_core.verdict import Verdict
from loopfuse_processor.callbacks import Endpoint
from loopfuse_processor.records import (
    CostPoint,
    SessionSummary,
    SessionView,
    ShownVerdict,
    StopState,
)
from loopfuse_processor.sessions.span_ids import SpanIds
from loopfuse_processor.telemetry.metrics import Usage

MAX_NAME_CHARS = 1_024
MAX_WRITERS = 64
MAX_OPEN_WAITS = 256
RECENT_STEP_IDS = 48
MAX_VERDICTS = 4
MAX_CURVE_POINTS = 32

_POINT = struct.Struct("3d")
"""Turns, tokens and dollars."""
_CURVE_BYTES = MAX_CURVE_POINTS * _POINT.size
_EVERY_OTHER_POINT = struct.Struct(f"{_POINT.size}s{_POINT.size}x" * (MAX_CURVE_POINTS // 2))

SessionKey = tuple[str, str]
"""A scope and an id."""


class Writer(Sequencer):
    """One process's part in a session."""

    __slots__ = ("endpoint", "id", "origin", "session", "step_ids", "told", "usage", "waits")

    def __init__(self, session: Session, id: int, run: int, usage: Usage) -> None:
        super().__init__(run)
        self.session = session
        self.id = id
        self.origin = b""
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
        "_timeline",
        "_turns_to_point",
        "halted",
        "is_shared",
        "key",
        "last_seen_at",
        "nudges_counted",
        "opened_at",
        "opened_by",
        "queued_at",
        "run_ended_at",
        "run_last_at",
        "run_started_at",
        "run_tool_calls",
        "run_turns",
        "signed",
        "started_at",
        "trace",
        "unpriced_calls",
        "usage",
        "verdicts",
        "watch",
        "writers",
    )

    def __init__(self, watch: Watch, usage: Usage, now: float, *, signed: bool) -> None:
        self.key: SessionKey = (watch.scope, watch.session)
        self.watch = watch
        self._timeline = watch.timeline = Timeline()
        self.usage = usage
        self.signed = signed
        self.started_at = self.last_seen_at = self.queued_at = now
        self.trace: SpanIds = b""
        self.writers: dict[int, Writer] = {}
        self.is_shared = False
        """Whether it has several writers."""
        self.verdicts: tuple[Verdict, ...] = ()
        self.halted = False
        """Whether this run has had its stop, enforced or not."""
        self.opened_at = 0.0
        self.opened_by: Writer | None = None
        self.run_started_at = self.run_last_at = self.run_ended_at = 0.0
        self.run_turns = self.run_tool_calls = self.unpriced_calls = self.nudges_counted = 0
        self._turns_to_point = 1
        self._curve = bytearray()
        self._risk = self._risk_of = 0.0

    def precedes_run(self, writer: Writer, at: float) -> bool:
        """Whether an event is from before this run. One writer's own order needs no clock."""
        if writer is self.opened_by or not self.opened_at:
            return False
        return writer.our_time(at) < self.opened_at

    def share(self) -> None:
        """A second writer is about to join. Until now, only the timeline kept Steps' ids."""
        [first] = self.writers.values()
        first.step_ids.extend(id for id in self._timeline.step_ids() if id > 0)
        self.is_shared = True

    def claim_step(self, writer: Writer, step_id: int) -> bool:
        """False if another writer has reported this Step already."""
        if step_id <= 0:
            return True
        if any(step_id in each.step_ids for each in self.writers.values() if each is not writer):
            return False
        writer.step_ids.append(step_id)
        del writer.step_ids[:-RECENT_STEP_IDS]
        return True

    def count_spend(self, spend: Spend, usage: Usage) -> None:
        """Call it once the Engine has seen the Spend."""
        usage.input_tokens += spend.input_tokens
        usage.output_tokens += spend.output_tokens
        if spend.cost_usd is None:
            usage.unpriced += 1
            self.unpriced_calls += 1
        else:
            usage.cost_usd += spend.cost_usd
        if not spend.is_turn:
            return
        self._turns_to_point -= 1
        if not self._turns_to_point:
            self._add_cost_point()
        if not self.halted and spend.at >= self.run_ended_at:
            if not self.run_turns:
                self.run_started_at = spend.at
            self.run_turns += 1
            self.run_last_at = spend.at

    def _add_cost_point(self) -> None:
        """When the curve is full, every other point goes, and new ones come half as often."""
        curve, watch = self._curve, self.watch
        if len(curve) >= _CURVE_BYTES:
            curve = self._curve = bytearray().join(_EVERY_OTHER_POINT.unpack(curve))
        curve += _POINT.pack(watch.turns, watch.meter.tokens, watch.meter.cost_usd)
        self._turns_to_point = 1 << (watch.turns // MAX_CURVE_POINTS).bit_length()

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
        watch = self.watch
        points = [
            CostPoint(int(turn), int(tokens), cost_usd)
            for turn, tokens, cost_usd in _POINT.iter_unpack(self._curve)
            if turn < watch.turns
        ]
        points.append(CostPoint(watch.turns, watch.tokens, watch.cost_usd))
        timeline = self._timeline.marks()
        verdicts = list(map(ShownVerdict.of, self.verdicts))
        return SessionView(self.summary(stop), timeline, points, verdicts, live)
