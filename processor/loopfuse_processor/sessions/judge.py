"""Signed Reports in, stops out: the one owner of the Engine that can reach a kill switch.

Everything here runs on the event loop and never waits. A Report goes through its writer's
Sequencer, and each event that comes out goes to the Engine. The care is all in which run an event
belongs to: a verdict on a run that a person has since ended must never fall on the next.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from msgspec.structs import astuple, replace

from loopfuse_core.keys import Key
from loopfuse_core.step import Ending, Gap, Opening, Spend, Step, Wait
from loopfuse_core.verdict import Action, Evidence, Verdict
from loopfuse_core.wire import AnyEvent, Origin, Refused, Report
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.callbacks import Callbacks
from loopfuse_processor.fleet.breaker import Breakers
from loopfuse_processor.records import OPERATOR, Decider, SessionSummary
from loopfuse_processor.sessions.session import MAX_NAME_CHARS, Session, SessionKey, Writer
from loopfuse_processor.sessions.span_ids import SpanIds
from loopfuse_processor.sessions.stops import Hold, Stops
from loopfuse_processor.sessions.table import SessionTable
from loopfuse_processor.telemetry.metrics import Metrics

Arrival = tuple[tuple[Report, Key], SpanIds]
"""A Report with its sender's key, and the span that carried it."""


class Judge:
    def __init__(
        self,
        table: SessionTable,
        stops: Stops,
        callbacks: Callbacks,
        breakers: Breakers,
        alerts: Alerts,
        metrics: Metrics,
    ) -> None:
        self.table = table
        self.stops = stops
        self._callbacks = callbacks
        self._breakers = breakers
        self._alerts = alerts
        self._metrics = metrics
        self._waiting: dict[Writer, Session] = {}
        """Writers with events held back behind a missing one."""

    def take(self, arrival: Arrival, now: float) -> None:
        """Raises Refused."""
        (report, key), trace = arrival
        writer = self.table.writers.get(report.packed_origin) or self._join(report, key, now)
        session, endpoint = writer.session, writer.endpoint
        if now - session.queued_at > self.table.slack_s:
            self.table.requeue(session, now)
        session.last_seen_at, session.trace = now, trace
        if endpoint is not None:
            endpoint.last_seen_at = now
            if now >= endpoint.hello_due_at:
                writer.endpoint = self._callbacks.heard_from(report.origin(), key, now)
        self._judge(session, writer, writer.accept(report, now), now)
        if writer.waiting_since is not None:
            self._waiting[writer] = session

    def tick(self, now: float) -> Iterator[None]:
        """Yields between writers: after one lost batch, thousands give up waiting together."""
        for writer, session in list(self._waiting.items()):
            is_live = self.table.live.get(session.key) is session
            if is_live and (events := writer.expire(now)):
                self._judge(session, writer, events, now)
            if not is_live or writer.waiting_since is None:
                del self._waiting[writer]
            yield
        for watch, verdict in self.table.engine.tick(now):
            session = self.table.live[watch.scope, watch.session]
            self._decide(session, None, verdict, "processor", now)
        self.table.expire(now)
        self.stops.expire(now)

    def stop(self, key: SessionKey, now: float) -> None:
        """An operator's stop. The session need not be live, or known here at all."""
        session = self.table.live.get(key)
        evidence = Evidence("An operator stopped this session.")
        verdict = Verdict(
            now, Action.STOP, OPERATOR, session.watch.turns if session else 0, evidence
        )
        self._apply(self.stops.make(key, verdict, "operator", now, None))
        state = self.stops.state(key)
        if session:
            self._alerts.on_session(session, verdict, "operator", state)
        else:
            self._alerts.on_summary(SessionSummary(*key, "", stop=state), verdict, "operator")

    def resume(self, hold: Hold, now: float) -> None:
        self._apply(self.stops.lifting(hold, now))

    def adopt(self, hold: Hold) -> None:
        """Take over a stop, or its lifting, from the store: an earlier life's, or a replica's."""
        known = self.stops.holds.get(hold.key)
        if known and hold.generation <= known.generation:
            return
        if known and known.lasts and not hold.by_operator:
            if hold.resumed < known.generation:
                # The other replica had not heard of the operator's stop, which outranks its own.
                self.stops.generations.saw(hold.generation)
                self._apply(replace(known, generation=self.stops.generations.next()))
                return
            self._apply(replace(known, generation=hold.resumed, lifted=True), save=False)
        self._apply(hold, save=False)

    def _apply(self, hold: Hold, *, save: bool = True) -> None:
        session = self.table.live.get(hold.key)
        self.stops.put(hold, session.writers.values() if session else (), save=save)
        if session:
            self._align(session, hold)

    def _align(self, session: Session, hold: Hold) -> None:
        """Make the Watch agree with a decision that did not come from it."""
        if hold.lifted:
            self._open(session, None, Opening(hold.at, sure=True), hold.at)
        else:
            self.table.engine.observe(session.watch, hold.verdict)
            self.table.halt(session, hold.verdict)

    def _join(self, report: Report, key: Key, now: float) -> Writer:
        """For a writer that is new, or that has changed its kill switch."""
        origin = report.origin()
        if any(isinstance(name, str) and len(name) > MAX_NAME_CHARS for name in astuple(origin)):
            raise Refused("too_large")
        name = (sys.intern(origin.scope), origin.session)  # One copy for all, which stays cached.
        session = self.table.live.get(name) or self._meet(name, origin, now)
        if (writer := session.writers.get(origin.writer)) is None:
            hold = self.stops.active(name)
            run = hold.run if hold and hold.writer == origin.writer else 0
            usage = self._metrics.usage(origin.service, signed=True)
            writer = Writer(session, origin.writer, run, usage)
        self.table.enrol(writer, report.packed_origin)
        writer.endpoint = self._callbacks.heard_from(origin, key, now) if origin.endpoint else None
        return writer

    def _meet(self, key: SessionKey, origin: Origin, now: float) -> Session:
        session = self.table.add(key, origin.service, origin.task_type, now)
        if hold := self.stops.holds.get(key):
            self._align(session, hold)
        return session

    def _judge(
        self, session: Session, writer: Writer, events: Sequence[AnyEvent], now: float
    ) -> None:
        later = iter(events)
        for event in later:
            if type(event) is Spend:
                verdict = self.table.engine.on_spend(session.watch, event)
                session.count_spend(event, writer.usage)
            elif type(event) is Step:
                verdict = self._step(session, writer, event, now)
            else:
                verdict = self._rare_event(session, writer, event)
            if verdict is not None:
                self._weigh(session, writer, verdict, event, copy(later), now)
        if self.stops.in_force and (hold := self.stops.active(session.key)):
            self.stops.follow(hold, writer)

    def _step(self, session: Session, writer: Writer, step: Step, now: float) -> Verdict | None:
        if session.is_shared and not session.claim_step(writer, step.id):
            return None
        session.run_tool_calls += len(step.calls)
        self._breakers.note(session, writer, step, now)
        if session.precedes_run(writer, step.at):
            return None
        verdict = self.table.engine.on_step(session.watch, step)
        if session.verdicts:
            self.table.count_heeded(session)
        return verdict

    def _rare_event(self, session: Session, writer: Writer, event: AnyEvent) -> Verdict | None:
        match event:
            case Opening():
                self._opening(session, writer, event)
                return None
            case Verdict():
                return event
            case Ending():
                self.table.end_run(session, event.status.value)
            case Gap():
                self._metrics.gaps[()] += 1
                for wait in writer.waits:  # Its end may be among what was lost.
                    self._rare_event(session, writer, replace(wait, ended=True))
            case Wait():
                writer.note_wait(event)
                event = replace(event, at=writer.our_time(event.at))  # Our clock ends it.
        return self.table.engine.observe(session.watch, event)

    def _opening(self, session: Session, writer: Writer, opening: Opening) -> None:
        at, hold = writer.our_time(opening.at), self.stops.active(session.key)
        if hold:
            follows_stop = writer.run > hold.run if writer.id == hold.writer else at > hold.at
            if hold.by_operator or not follows_stop:
                return
            self.stops.put(self.stops.lifting(hold, at), (), but=writer.endpoint)
        elif session.precedes_run(writer, opening.at):
            return
        self._open(session, writer, opening, at)

    def _open(self, session: Session, writer: Writer | None, opening: Opening, at: float) -> None:
        self.table.end_run(session)
        session.halted, session.opened_at, session.opened_by = False, at, writer
        self._rearm(session, writer, opening, at)

    def _rearm(self, session: Session, writer: Writer | None, opening: Opening, at: float) -> None:
        # The daily cap outlasts a new run, and stops it at once.
        if verdict := self.table.engine.observe(session.watch, opening):
            self._decide(session, writer, verdict, "processor", at)

    def _weigh(
        self,
        session: Session,
        writer: Writer,
        verdict: Verdict,
        event: AnyEvent,
        to_come: Iterable[AnyEvent],
        now: float,
    ) -> None:
        """Act on a verdict in the light of what else its writer is known to have done."""
        is_apps = verdict is event
        if verdict.action is Action.STOP:
            later = list(to_come)
            opening = next((i for i, e in enumerate(later) if isinstance(e, Opening)), None)
            if not is_apps and any(map(_is_stop, later[:opening])):
                return  # The app was first, and its own verdict is about to be recorded.
            if session.precedes_run(writer, event.at):
                # That run was ended elsewhere, or resumed. The present one must still be judged.
                if not is_apps:
                    self._rearm(session, None, Opening(event.at, sure=False), now)
                return
            if is_apps:
                self.table.engine.observe(session.watch, verdict)
                self._callbacks.confirm(writer.endpoint, session.key)
            if opening is not None or writer.latest_run > writer.run:
                self._run_is_over(session, verdict, is_apps=is_apps)
                return
        by: Decider = "embedded" if is_apps else "processor"
        self._decide(session, writer, verdict, by, writer.our_time(event.at))

    def _run_is_over(self, session: Session, verdict: Verdict, *, is_apps: bool) -> None:
        """The writer has begun its next run, so there is something to record and none to stop."""
        if not session.halted:
            self.table.halt(session, verdict)
            if is_apps:
                self._alerts.on_session(session, verdict, "embedded", None)
            else:
                self._alerts.on_session(
                    session, replace(verdict, enforced=False), "processor", None
                )

    def _decide(
        self, session: Session, writer: Writer | None, verdict: Verdict, by: Decider, at: float
    ) -> None:
        if verdict.action is Action.STOP:
            if session.halted:
                return
            self.table.halt(session, verdict)
            if verdict.enforced:
                hold = self.stops.make(session.key, verdict, by, at, writer)
                self.stops.put(hold, session.writers.values())
        self._alerts.on_session(session, verdict, by, self.stops.state(session.key))


def _is_stop(event: AnyEvent) -> bool:
    return isinstance(event, Verdict) and event.action is Action.STOP
