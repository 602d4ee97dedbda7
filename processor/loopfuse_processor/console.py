"""What an operator can ask and do. The API and the page are both thin layers over this."""

import asyncio
import heapq
import time
from collections.abc import Callable
from itertools import chain, islice

from msgspec.structs import replace

from loopfuse_processor.processor import Processor
from loopfuse_processor.records import (
    IncidentPage,
    IncidentView,
    Outcome,
    SessionPage,
    SessionSummary,
    SessionView,
    Status,
    StopState,
)
from loopfuse_processor.sessions.session import MAX_NAME_CHARS, Session, SessionKey
from loopfuse_processor.sessions.stops import MAX_HOLDS
from loopfuse_processor.store.keeper import StoreUnavailable
from loopfuse_processor.telemetry.export import VERSION

MAX_LIMIT = 500
STORE_WAIT_S = 3.0
_RANKED_A_TIME = 500
_ORDERS: dict[str, Callable[[Session], tuple[float, float]]] = {
    "risk": Session.urgency,
    "spend": lambda s: (s.watch.cost_usd, s.watch.tokens),
}


class Problem(Exception):
    """A request that cannot be met. The message is for the operator; `status` is HTTP's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Console:
    """Every method may raise Problem. Call them on the event loop, from `async def` routes."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._judge = processor.judge
        self._keeper = processor.keeper

    async def sessions(self, order: str = "risk", limit: int = 50) -> SessionPage:
        """This processor's live sessions, by `risk` or by `spend`."""
        if order not in _ORDERS:
            raise Problem(400, "order must be risk or spend")
        _check_limit(limit)
        live = [*self._judge.table.live.values(), *self._processor.onlooker.table.live.values()]
        top: list[Session] = []
        for start in range(0, len(live), _RANKED_A_TIME):
            top = heapq.nlargest(limit, top + live[start : start + _RANKED_A_TIME], _ORDERS[order])
            await asyncio.sleep(0)
        return SessionPage([each.summary(self._stop_of(each)) for each in top], len(live))

    async def session(self, id: str, scope: str | None = None, signed: bool = True) -> SessionView:
        """Live if it is; otherwise as its latest incident left it. `signed` picks among twins."""
        key = await self._find(id, scope)
        tables = [self._judge.table, self._processor.onlooker.table]
        for table in tables if signed else tables[1:]:
            if live := table.live.get(key):
                return live.view(self._stop_of(live), live=True)
        for incident in (await self.incidents(scope=key[0], session=id)).incidents:
            about = incident.summary
            is_match = (about.scope, about.session) == key and (signed or not about.signed)
            if is_match and (view := (await self.incident(incident.id)).session):
                stop = self._judge.stops.state(key) if about.signed else None
                return replace(view, summary=replace(view.summary, stop=stop))
        if key in self._judge.stops.holds:
            return SessionView(SessionSummary(*key, "", stop=self._judge.stops.state(key)))
        raise Problem(404, f"no session {id!r} in scope {key[0]!r}")

    async def incidents(
        self,
        limit: int = 50,
        before: str | None = None,
        *,
        rule: str | None = None,
        service: str | None = None,
        scope: str | None = None,
        session: str | None = None,
    ) -> IncidentPage:
        _check_limit(limit)
        if before and not before.isalnum():
            raise Problem(400, "before must be an incident's id")
        if scope and not session:
            raise Problem(400, "scope narrows a search by session: give both, or search by service")
        equal = {"rule": rule, "service": service, "scope": scope, "session": session}
        try:
            return await self._keeper.read(lambda store: store.incidents(limit, before, **equal))
        except StoreUnavailable as error:
            raise Problem(503, str(error)) from None

    async def incident(self, id: str) -> IncidentView:
        try:
            view = (
                await self._keeper.read(lambda store: store.incident(id)) if id.isalnum() else None
            )
        except StoreUnavailable as error:
            raise Problem(503, str(error)) from None
        if view is None:
            raise Problem(404, f"no incident {id!r}")
        return view

    async def stop(self, id: str, scope: str | None = None) -> Outcome:
        """With a scope, the session need not be known here: a replica may have it, or none yet."""
        key, stops = await self._find(id, scope), self._judge.stops
        if key in self._processor.onlooker.table.live and key not in self._judge.table.live:
            raise Problem(409, f"{id!r} is seen only in unsigned spans, so it has no kill switch")
        changed = key not in stops.lasting
        if changed and len(stops.lasting) >= MAX_HOLDS:
            raise Problem(409, f"{MAX_HOLDS:,} sessions are stopped by operators: resume some")
        if changed:
            self._judge.stop(key, time.time())
        stored = await self._keeper.sync(STORE_WAIT_S)
        if not changed and key not in stops.lasting:  # A replica had resumed it a moment ago.
            return await self.stop(id, key[0])
        return Outcome(*key, stopped=True, changed=changed, stored=stored)

    async def resume(self, id: str, scope: str | None = None) -> Outcome:
        """Lifts an operator's stop, or one for a loop."""
        await self._keeper.sync(STORE_WAIT_S)  # A replica may have stopped it a moment ago.
        key = await self._find(id, scope)
        if hold := self._judge.stops.active(key):
            self._judge.resume(hold, time.time())
        stored = await self._keeper.sync(STORE_WAIT_S)
        return Outcome(*key, stopped=False, changed=hold is not None, stored=stored)

    def status(self) -> Status:
        processor = self._processor
        metrics, endpoints = processor.metrics, processor.callbacks.endpoints
        return Status(
            version=VERSION,
            started_at=processor.started_at,
            mode=processor.policy_file.policy.mode,
            policy_error=processor.policy_file.error,
            key_id=processor.keys.current.id.hex(),
            key_mismatches=int(metrics.spans_dropped["unknown_key"]),
            spans={kind: int(count) for kind, count in metrics.spans.items()},
            spans_dropped={cause: int(count) for cause, count in metrics.spans_dropped.items()},
            live_sessions=processor.live_sessions(),
            stops_in_force=self._judge.stops.in_force,
            store_error=self._keeper.error,
            allowed_networks=list(map(str, processor.callbacks.allowed)),
            endpoints_total=len(endpoints),
            endpoints=[each.status() for each in islice(reversed(endpoints.values()), MAX_LIMIT)],
        )

    def _stop_of(self, session: Session) -> StopState | None:
        return self._judge.stops.state(session.key) if session.signed else None

    async def _find(self, id: str, scope: str | None) -> SessionKey:
        if not id or max(len(id), len(scope or "")) > MAX_NAME_CHARS:
            raise Problem(400, f"a session's id and scope have 1 to {MAX_NAME_CHARS:,} characters")
        if scope:
            return scope, id
        scopes = self._scopes_in_memory(id) or {
            each.summary.scope for each in (await self.incidents(session=id)).incidents
        }
        if not scopes:
            raise Problem(404, f"no session {id!r} is known here: give its scope too")
        if len(scopes) > 1:
            raise Problem(409, f"{id!r} is in several scopes: give one of {sorted(scopes)}")
        return scopes.pop(), id

    def _scopes_in_memory(self, id: str) -> set[str]:
        """Signed sessions first: a stranger's span must not make an id ambiguous."""
        signed = chain(self._judge.table.live, self._judge.stops.holds)
        return {scope for scope, each in signed if each == id} or {
            scope for scope, each in self._processor.onlooker.table.live if each == id
        }


def _check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_LIMIT:
        raise Problem(400, f"limit must be from 1 to {MAX_LIMIT}")
