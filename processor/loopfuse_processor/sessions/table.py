"""The live sessions of one Engine, and the count of their runs."""

from collections import OrderedDict
from itertools import islice

from loopfuse_core.engine import Engine
from loopfuse_core.policy import Policy
from loopfuse_core.step import Status
from loopfuse_core.verdict import Verdict
from loopfuse_processor.records import OPERATOR
from loopfuse_processor.sessions.session import MAX_WRITERS, Session, SessionKey, Writer
from loopfuse_processor.telemetry.metrics import UNKNOWN_STATUS, Metrics

EXPIRIES_A_TICK = 500
"""Sessions that went idle together are let go over several ticks, so that no kill waits."""
_SLACK = 1 / 30
"""Of the idle timeout. Moving a session to the back at each Report would cost a twentieth more."""
_SPARED_A_TIME = 8
_STOP_STATUS = {"budget": Status.OVER_BUDGET, OPERATOR: Status.STOPPED_BY_OPERATOR}


class SessionTable:
    def __init__(
        self, policy: Policy, metrics: Metrics, *, signed: bool, size: int, idle_timeout_s: float
    ) -> None:
        self.engine = Engine(policy)
        self.live: OrderedDict[SessionKey, Session] = OrderedDict()
        """The one heard from longest ago comes first, to within `slack_s`."""
        self.slack_s = idle_timeout_s * _SLACK
        self.writers: dict[bytes, Writer] = {}
        """Of all live sessions, by packed Origin."""
        self._metrics = metrics
        self._signed = signed
        self._size = size
        self._idle_timeout_s = idle_timeout_s

    def add(self, key: SessionKey, service: str, task_type: str, now: float) -> Session:
        if len(self.live) >= self._size:
            self._evict()
        usage = self._metrics.usage(service, signed=self._signed)
        usage.sessions += 1
        watch = self.engine.watch(*key, service=service, task_type=task_type)
        session = Session(watch, usage, now, signed=self._signed)
        self.live[session.key] = session
        return session

    def enrol(self, writer: Writer, origin: bytes) -> None:
        session = writer.session
        if session.writers and not session.is_shared and writer.id not in session.writers:
            session.share()
        self.writers.pop(writer.origin, None)
        self.writers[origin] = session.writers[writer.id] = writer
        writer.origin = origin
        if len(session.writers) > MAX_WRITERS:
            del self.writers[session.writers.pop(next(iter(session.writers))).origin]

    def requeue(self, session: Session, now: float) -> None:
        session.queued_at = now
        self.live.move_to_end(session.key)

    def count_heeded(self, session: Session) -> None:
        self._metrics.nudges_heeded[()] += session.watch.nudges_heeded - session.nudges_counted
        session.nudges_counted = session.watch.nudges_heeded

    def halt(self, session: Session, verdict: Verdict) -> None:
        self.end_run(session, _STOP_STATUS.get(verdict.rule, Status.STUCK).value)
        session.halted = True

    def end_run(self, session: Session, status: str = UNKNOWN_STATUS) -> None:
        """Count the run in progress, if there is one."""
        if session.run_turns:
            self._metrics.runs[status] += 1
            self._metrics.run_turns(session.run_turns)
            self._metrics.run_tool_calls(session.run_tool_calls)
            self._metrics.run_duration(max(0.0, session.run_last_at - session.run_started_at))
            session.run_ended_at = session.run_last_at
        session.run_turns = session.run_tool_calls = 0

    def expire(self, now: float) -> None:
        for session in list(islice(self.live.values(), EXPIRIES_A_TICK)):
            if now - session.last_seen_at < self._idle_timeout_s:
                return
            self._drop(session)

    def _evict(self) -> None:
        """A session under suspicion goes to the back, so that a flood cannot wash it out."""
        for _ in range(_SPARED_A_TIME):
            oldest = self._longest_silent()
            if oldest.halted or not oldest.watch.suspicious:
                break
            self.live.move_to_end(oldest.key)
        self._metrics.sessions_evicted[()] += 1
        self._drop(oldest)

    def _longest_silent(self) -> Session:
        while (oldest := next(iter(self.live.values()))).last_seen_at > oldest.queued_at:
            self.requeue(oldest, oldest.last_seen_at)
        return oldest

    def _drop(self, session: Session) -> None:
        del self.live[session.key]
        for writer in session.writers.values():
            del self.writers[writer.origin]
        # They refer to each other, and the garbage collector seldom runs.
        session.writers, session.opened_by = {}, None
        self.engine.forget(session.watch)
        self.end_run(session)
