"""A circuit breaker for each tool of a scope.

Closed, it counts. Open, the apps refuse the tool's calls. When that time is up it is half open:
the next call that really ran closes it, or opens it again.

Only transient failures count against a tool: "no such order" is a working tool's answer. A session
counts once however often it retries, so a few loops cannot shut a tool that serves the rest.
"""

from dataclasses import dataclass, field

from loopfuse_core.policy import Policy
from loopfuse_core.step import ErrorClass, Step
from loopfuse_core.verdict import Action, Evidence, Verdict
from loopfuse_core.wire import Breaker
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.callbacks import Callbacks, Endpoint
from loopfuse_processor.records import SessionSummary
from loopfuse_processor.sessions.session import Session, Writer
from loopfuse_processor.sessions.stops import Generations

MAX_CIRCUITS = 5_000
MAX_FAILING_SESSIONS = 10_000
"""Past this many in half a window, a tool's failures are counted without telling them apart."""
_TRANSIENT = ErrorClass.TRANSIENT  # Looking a member up on its class is slow.


@dataclass(slots=True)
class _Count:
    answers: int = 0
    failing: set[int] = field(default_factory=set)
    more_failing: int = 0

    @property
    def failures(self) -> int:
        return len(self.failing) + self.more_failing


@dataclass(slots=True)
class _Circuit:
    """The window slides by halves."""

    newer: _Count = field(default_factory=_Count)
    older: _Count = field(default_factory=_Count)
    open_until: float = 0.0
    """Zero when closed; in the past when half open."""


class Breakers:
    def __init__(
        self, policy: Policy, callbacks: Callbacks, generations: Generations, alerts: Alerts
    ) -> None:
        self.policy = policy
        self.open: dict[tuple[str, str], _Circuit] = {}
        self._circuits: dict[tuple[str, str], _Circuit] = {}
        self._callbacks = callbacks
        self._generations = generations
        self._alerts = alerts
        self._slid_at = 0.0
        callbacks.on_new_endpoint.append(self._tell_newcomer)

    def note(self, session: Session, writer: Writer, step: Step, now: float) -> None:
        for call in step.calls:
            key = (session.watch.scope, call.tool)
            circuit = self._circuits.get(key) or self._add(key)
            failed = call.error is _TRANSIENT
            if circuit.open_until:
                # A call made while it was open was refused by the app, and says nothing.
                if writer.our_time(step.at - step.waited_s) >= circuit.open_until <= now:
                    self._probe(key, circuit, failed, now)
            elif not failed:
                circuit.newer.answers += 1
            elif now - writer.our_time(step.at) < self.policy.fleet.breaker_window_s:
                self._fail(key, circuit, session, now)

    def tick(self, now: float) -> None:
        window_s = self.policy.fleet.breaker_window_s
        if now - self._slid_at < window_s / 2:
            return
        self._slid_at = now
        for key, circuit in list(self._circuits.items()):
            circuit.older, circuit.newer = circuit.newer, _Count()
            is_idle = not (circuit.older.answers or circuit.older.failures)
            if is_idle and now - circuit.open_until > window_s:
                del self._circuits[key]
                self.open.pop(key, None)

    def _add(self, key: tuple[str, str]) -> _Circuit:
        circuit = _Circuit()
        if len(self._circuits) < MAX_CIRCUITS:
            self._circuits[key] = circuit
        return circuit

    def _fail(self, key: tuple[str, str], circuit: _Circuit, session: Session, now: float) -> None:
        newer, older, name, fleet = (
            circuit.newer,
            circuit.older,
            hash(session.key),
            self.policy.fleet,
        )
        older.failing.discard(name)
        if len(newer.failing) < MAX_FAILING_SESSIONS:
            newer.failing.add(name)
        else:
            newer.more_failing += 1
        failures, answers = newer.failures + older.failures, newer.answers + older.answers
        is_widespread = failures >= fleet.breaker_sessions
        if is_widespread and failures >= fleet.breaker_failure_rate * (failures + answers):
            self._trip(key, circuit, now)
            summary = (
                f"{key[1]} failed in {failures} sessions within {fleet.breaker_window_s:g} s, "
                f"against {answers} calls that it answered."
            )
            evidence, enforced = Evidence(summary, tools=(key[1],)), self.policy.mode == "enforce"
            verdict = Verdict(now, Action.BLOCK, "breaker", 0, evidence, enforced)
            about = SessionSummary(key[0], "", session.watch.service)
            self._alerts.on_summary(about, verdict, "processor")

    def _probe(self, key: tuple[str, str], circuit: _Circuit, failed: bool, now: float) -> None:
        if failed:
            self._trip(key, circuit, now)
        else:
            del self.open[key], self._circuits[key]
            self._send(self._callbacks.in_scope(key[0]), key[1], 0.0)

    def _trip(self, key: tuple[str, str], circuit: _Circuit, now: float) -> None:
        open_for_s = self.policy.fleet.breaker_open_s
        circuit.open_until = now + open_for_s
        self.open[key] = self._circuits[key] = circuit
        self._send(self._callbacks.in_scope(key[0]), key[1], open_for_s)

    def _tell_newcomer(self, endpoint: Endpoint) -> None:
        for (scope, tool), circuit in self.open.items():
            left_s = circuit.open_until - endpoint.last_seen_at
            if scope == endpoint.scope and left_s > 0:
                self._send([endpoint], tool, left_s)

    def _send(self, endpoints: list[Endpoint], tool: str, open_for_s: float) -> None:
        if self.policy.mode == "enforce":
            self._callbacks.broadcast(
                endpoints, Breaker(tool, self._generations.next(), open_for_s)
            )
