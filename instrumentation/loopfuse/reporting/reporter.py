"""A session's events as Reports: on ordinary spans, and at once when it matters."""

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING

from opentelemetry.trace import Span

from loopfuse.faults import attempt
from loopfuse.sessions.state import Session
from loopfuse_core import wire

if TYPE_CHECKING:
    from loopfuse.kill_switch.endpoint import KillSwitch
    from loopfuse.reporting.uplink import Uplink
    from loopfuse.runtime import Runtime

_RECENT_EVENTS = 40
"""Steps and Spends enough for one round of the longest cycle, when a session turns suspicious."""


class Reporter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connected = runtime.setup.connect
        self._spans_go_elsewhere = bool(os.environ.get("LOOPFUSE_PROCESSOR"))
        self._ask_for_hello_at = -float("inf")

    def record(self, session: Session, event: wire.AnyEvent) -> None:
        session.log.append(event)
        session.events += 1
        if len(session.log) > _RECENT_EVENTS:
            del session.log[0]

    def attach(self, session: Session, span: Span) -> None:
        """Put the events that no span has carried yet on this one."""
        with self._runtime.lock:
            sealed = self.for_span(session, is_recording=span.is_recording())
        if sealed:
            span.set_attribute(wire.REPORT, sealed)

    def for_span(self, session: Session, *, is_recording: bool) -> str:
        """Those events as a sealed Report, if there are any and the span will be exported."""
        sealed = ""
        if is_recording and session.on_spans < session.events:
            report = self._report(session, session.on_spans, 0)
            sealed = wire.seal_report(report, self._runtime.keys.current)
            session.on_spans = session.events
        if session.shared:
            self.send(session)
        elif (self._spans_go_elsewhere or not is_recording) and self._runtime.hello_is_fresh:
            self.send(session, soon=True)
        return sealed

    def introduce(self, session: Session) -> None:
        """Before a call: let the processor find this process, and this process's part in it."""
        if self._runtime.hello_is_fresh:
            if session.shared:
                self.send(session)
            elif session.named and not session.latest:
                self.send(session, soon=True, even_if_empty=True)
        elif (now := time.monotonic()) > self._ask_for_hello_at:
            self._ask_for_hello_at = now + wire.HELLO_FRESH_S
            self.send(session, even_if_empty=True)

    def send(self, session: Session, *, soon: bool = False, even_if_empty: bool = False) -> None:
        """Send the recent events now, or `soon`, in a batch with other sessions'."""
        if not self._connected or (session.sent == session.events and not even_if_empty):
            return
        oldest = session.events - len(session.log)
        if session.sent < oldest:
            session.floor = oldest
        report = self._report(session, session.sent, session.floor)
        session.sent = session.events
        del session.log[: max(session.on_spans - oldest, 0)]  # Gone both ways now.
        if self._uplink:
            self._uplink.send(report, soon=soon)

    def close(self) -> None:
        self._connected = False
        for part in ("_uplink", "_kill_switch"):
            if opened := vars(self).get(part):
                opened.close()

    def abandon(self) -> None:
        self._connected = False
        for part in ("_uplink", "_kill_switch"):
            if opened := vars(self).pop(part, None):
                opened.abandon()

    def _report(self, session: Session, first: int, floor: int) -> wire.Report:
        oldest = session.events - len(session.log)
        if first < oldest:
            first = oldest
        events = tuple(session.log[first - oldest :])
        origin = session.origin or self._origin_of(session)
        return wire.Report(origin, session.run, first, floor, events)

    def _origin_of(self, session: Session) -> bytes:
        kill_switch = self._kill_switch if self._connected else None
        session.origin = wire.Origin(
            session.scope,
            session.id,
            self._runtime.service,
            session.watch.task_type,
            kill_switch.endpoint if kill_switch else "",
            session.writer,
        ).pack()
        return session.origin

    @cached_property
    def _kill_switch(self) -> KillSwitch | None:
        from loopfuse.kill_switch import endpoint

        return endpoint.open_for(self._runtime)

    @cached_property
    def _uplink(self) -> Uplink | None:
        from loopfuse.reporting.uplink import Uplink

        return attempt(Uplink, self._runtime)
