"""Sessions read from other instrumentations' spans.

Nothing vouches for those spans, so they have an Engine and a table of their own. They raise alerts,
and cannot add to, evict or stop a signed session.
"""

from collections.abc import Iterable

from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from loopfuse_core.history import StepReader
from loopfuse_core.keys import Key
from loopfuse_core.policy import Policy
from loopfuse_core.pricing import Pricer
from loopfuse_core.step import Opening, Spend, Step
from loopfuse_core.verdict import Action
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.dialects import DialectReader, ForeignEvents
from loopfuse_processor.sessions import span_ids
from loopfuse_processor.sessions.session import MAX_NAME_CHARS, Session
from loopfuse_processor.sessions.table import SessionTable


class Onlooker:
    def __init__(self, table: SessionTable, key: Key, alerts: Alerts) -> None:
        self.table = table
        self._alerts = alerts
        self._reader = DialectReader(StepReader(key), Pricer(table.engine.policy.prices))

    def follow(self, policy: Policy) -> None:
        self.table.engine.policy = policy
        self._reader.set_pricer(Pricer(policy.prices))

    def take(self, spans: ResourceSpans, now: float) -> None:
        self._judge(self._reader.read(spans, now), now)

    def tick(self, now: float) -> None:
        self._judge(self._reader.flush(now), now)
        self.table.expire(now)

    def finish(self, now: float) -> None:
        self._judge(self._reader.flush(), now)

    def _judge(self, found: Iterable[ForeignEvents], now: float) -> None:
        for each in found:
            key = (each.scope[:MAX_NAME_CHARS], each.session[:MAX_NAME_CHARS])
            service = each.service[:MAX_NAME_CHARS]
            session = self.table.live.get(key) or self.table.add(key, service, "", now)
            self.table.requeue(session, now)
            session.last_seen_at = now
            session.trace = span_ids.pack(each.trace_id, each.span_id)
            for event in each.events:
                self._observe(session, event)

    def _observe(self, session: Session, event: Step | Spend | Opening) -> None:
        verdict = self.table.engine.observe(session.watch, event)
        if isinstance(event, Spend):
            session.count_spend(event, session.usage)
        elif isinstance(event, Step):
            session.run_tool_calls += len(event.calls)
        else:
            self.table.end_run(session)
            session.halted = False
        if verdict:
            if verdict.action is Action.STOP:
                self.table.halt(session, verdict)
            self._alerts.on_session(session, replace(verdict, enforced=False), "processor", None)
