"""Keeps the store and this processor's memory in step, without ever making a span wait.

Writes gather in memory, and a round on another thread commits them and reads what replicas wrote.
A failed round loses nothing: what it held is tried again by the next.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from loopfuse_processor.alerts import has_room
from loopfuse_processor.fleet.spend import WINDOW_MINUTES, FleetSpend, Payer
from loopfuse_processor.records import IncidentView
from loopfuse_processor.sessions.judge import Judge
from loopfuse_processor.sessions.session import SessionKey
from loopfuse_processor.sessions.stops import Hold
from loopfuse_processor.store.database import Database
from loopfuse_processor.telemetry.metrics import Metrics

ROUND_S = 0.5
GATHER_S = 0.05
SPEND_ROUND_S = 2.0
PRUNE_ROUND_S = 600.0
MAX_QUEUED_INCIDENTS = 10_000
MAX_READERS = 8
_WRITTEN_A_TIME = 500

log = logging.getLogger(__name__)


class StoreUnavailable(Exception):
    pass


class Keeper:
    def __init__(self, database: Database, retention_s: float, metrics: Metrics) -> None:
        self.database = database
        self.error: str | None = "not reached yet"
        self.spent: dict[tuple[Payer, int], float] = {}
        self._retention_s = retention_s
        self._metrics = metrics
        self._incidents: list[IncidentView] = []
        self._holds: dict[SessionKey, Hold] = {}
        self._read_at: float | None = None
        self._spend_due_at = self._prune_due_at = 0.0
        self._wanted = asyncio.Event()
        self._next_round: asyncio.Future[bool] = asyncio.Future()
        self._readers = asyncio.Semaphore(MAX_READERS)
        metrics.gauge("store.up", "", "1 while the store answers.", lambda: int(not self.error))

    def add_incident(self, view: IncidentView) -> None:
        if has_room(view, len(self._incidents), MAX_QUEUED_INCIDENTS):
            self._incidents.append(view)
            self._wanted.set()
        else:
            self._metrics.incidents_dropped[()] += 1

    def save_hold(self, hold: Hold) -> None:
        self._holds[hold.key] = hold
        self._wanted.set()

    async def sync(self, timeout_s: float) -> bool:
        """Whether all that came before this call is committed, and replicas' stops are read."""
        self._wanted.set()
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.shield(self._next_round), timeout_s)
        return False

    async def read[T](self, query: Callable[[Database], T], timeout_s: float = 10) -> T:
        try:
            async with asyncio.timeout(timeout_s), self._readers:
                return await _off_loop(partial(query, self.database))
        except Exception as error:
            self._metrics.store_errors[()] += 1
            raise StoreUnavailable(f"the store cannot be read: {_cause(error)}") from None

    async def run(self, judge: Judge, fleet: FleetSpend) -> None:
        while True:
            this_round, self._next_round = self._next_round, asyncio.Future()
            self._wanted.clear()
            this_round.set_result(await self._try_round(judge, fleet))
            await asyncio.sleep(ROUND_S if self.error else GATHER_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), ROUND_S)

    async def _try_round(self, judge: Judge, fleet: FleetSpend) -> bool:
        try:
            if self.error:  # It may have come back empty, or hold what was missed meanwhile.
                await _off_loop(self.database.migrate)
                self._holds, self._read_at = dict(judge.stops.holds), None
            await self._write()
            await self._adopt(judge)
            await self._chores(fleet, time.time())
        except Exception as error:  # Whatever the store does, sessions must go on being stopped.
            self._metrics.store_errors[()] += 1
            if self.error != (cause := _cause(error)):
                log.warning("the store is out of reach, so writes wait in memory: %s", cause)
            self.error, self._holds = cause, {}
            return False
        self.error = None
        return True

    async def _write(self) -> None:
        holds = [replace(hold, endpoints=dict(hold.endpoints)) for hold in self._holds.values()]
        self._holds, left = {}, len(self._incidents)
        while holds or left:
            views = self._incidents[: min(left, _WRITTEN_A_TIME)]
            await _off_loop(partial(self.database.write, views, holds, {}))
            del self._incidents[: len(views)]
            holds, left = [], left - len(views)

    async def _adopt(self, judge: Judge) -> None:
        holds, self._read_at = await _off_loop(partial(self.database.holds_since, self._read_at))
        for hold in holds:
            judge.adopt(hold)

    async def _chores(self, fleet: FleetSpend, now: float) -> None:
        if now >= self._spend_due_at:
            self._spend_due_at = now + SPEND_ROUND_S
            if spent := dict(self.spent):
                await _off_loop(partial(self.database.write, (), (), spent))
                self.spent = dict(self.spent.items() - spent.items())
            fleet.elsewhere = await _off_loop(partial(self.database.spend_elsewhere, now))
        if now >= self._prune_due_at:
            is_more = await _off_loop(partial(self.database.prune, now, self._retention_s))
            self._prune_due_at = now if is_more else now + PRUNE_ROUND_S

    def add_spend(self, spent: dict[tuple[Payer, int], float], now: float) -> None:
        if spent:
            oldest = now // 60 - WINDOW_MINUTES
            self.spent = {key: usd for key, usd in (self.spent | spent).items() if key[1] > oldest}


def _off_loop[T](work: Callable[[], T]) -> asyncio.Future[T]:
    """On a daemon thread: an executor's would keep the process alive for a store that hangs."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="store", daemon=True).start()
    return asyncio.wrap_future(future)


def _cause(error: Exception) -> str:
    """The driver's own words, without the statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__
