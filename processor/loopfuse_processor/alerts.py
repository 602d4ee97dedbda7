"""Making a verdict known: a metric and a log record for each, and an incident if it is grave."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence

from opentelemetry.logs import SeverityNumber

from loopfuse_core.verdict import Action, Verdict
from loopfuse_processor.records import (
    Decider,
    Incident,
    IncidentView,
    SessionSummary,
    ShownVerdict,
    StopState,
)
from loopfuse_processor.sessions import span_ids
from loopfuse_processor.sessions.session import Session
from loopfuse_processor.telemetry.export import Telemetry
from loopfuse_processor.telemetry.metrics import flag, rule_label

log = logging.getLogger(__name__)


class Alerts:
    def __init__(
        self, telemetry: Telemetry, listeners: Sequence[Callable[[IncidentView], None]]
    ) -> None:
        self._telemetry = telemetry
        self._listeners = listeners

    def on_session(
        self, session: Session, verdict: Verdict, by: Decider, stop: StopState | None
    ) -> None:
        session.remember(verdict)
        summary, trace = session.summary(stop), span_ids.unpack(session.trace)
        self._report(summary, verdict, by, *trace)
        if _is_grave(verdict):
            session.usage.stops += verdict.enforced and verdict.action is Action.STOP
            incident = _incident(summary, verdict, by, *trace)
            self._raise(IncidentView(incident, session.view(stop, live=False)))

    def on_summary(self, summary: SessionSummary, verdict: Verdict, by: Decider) -> None:
        """For a fleet rule, or a session that is not live here."""
        self._report(summary, verdict, by, b"", b"")
        self._raise(IncidentView(_incident(summary, verdict, by, b"", b""), None))

    def _report(
        self, about: SessionSummary, verdict: Verdict, by: Decider, trace_id: bytes, span_id: bytes
    ) -> None:
        metrics, rule = self._telemetry.metrics, rule_label(verdict.rule)
        is_stop = verdict.action is Action.STOP
        metrics.verdicts[rule, verdict.action.value, flag(verdict.enforced)] += 1
        if is_stop and verdict.enforced:
            metrics.stops[rule, by] += 1
        attributes = {
            "loopfuse.rule": verdict.rule,
            "loopfuse.action": verdict.action.value,
            "loopfuse.enforced": verdict.enforced,
            "loopfuse.decided_by": by,
            "loopfuse.signed": about.signed,
            "loopfuse.scope": about.scope,
            "loopfuse.service": about.service,
            "loopfuse.session.id": about.session,
            "loopfuse.turn": verdict.turn,
            "loopfuse.cost.usd": about.cost_usd,
        }
        severity = SeverityNumber.ERROR if is_stop else SeverityNumber.WARN
        self._telemetry.emit(
            "loopfuse.verdict",
            severity,
            verdict.evidence.summary,
            attributes,
            trace_id=trace_id,
            span_id=span_id,
        )

    def _raise(self, view: IncidentView) -> None:
        log.info("%r", headline(view.incident))  # Quoted: a name cannot forge a line of the log.
        self._telemetry.flush_soon()
        for listener in self._listeners:
            listener(view)


def headline(incident: Incident) -> str:
    about, verdict = incident.summary, incident.verdict
    if verdict.action is not Action.STOP:
        lead = "Alert for"
    else:
        lead = "Stopped" if verdict.enforced else "Would have stopped"
    subject = f"session {about.session} of " if about.session else ""
    return f"{lead} {subject}{about.service or about.scope} ({verdict.rule}): {verdict.evidence}"


def first_id_at(at: float) -> str:
    return f"{max(0, int(at * 1e6)):014x}"


def _incident(
    summary: SessionSummary, verdict: Verdict, by: Decider, trace_id: bytes, span_id: bytes
) -> Incident:
    now = time.time()
    id = first_id_at(now) + secrets.token_hex(4)
    return Incident(id, now, ShownVerdict.of(verdict), by, summary, trace_id.hex(), span_id.hex())


def _is_grave(verdict: Verdict) -> bool:
    """A stop, or a budget's warning, which no nudge follows."""
    return verdict.action is Action.STOP or verdict.rule == "budget"


def has_room(view: IncidentView, queued: int, limit: int) -> bool:
    """Half of a queue is kept for signed incidents, since anyone can cause an unsigned one."""
    return queued < (limit if view.incident.summary.signed else limit // 2)
