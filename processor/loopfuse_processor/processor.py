"""The processor's parts, put together. All of them live on one event loop, so none has a lock."""

import asyncio
import logging
import time
from functools import partial

from loopfuse_core.keys import Keyring
from loopfuse_core.policy import Policy
from loopfuse_core.wire import Hello
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.callbacks import Callbacks
from loopfuse_processor.fleet.breaker import Breakers
from loopfuse_processor.fleet.spend import FleetSpend
from loopfuse_processor.policy_file import PolicyFile
from loopfuse_processor.receiver.intake import Intake
from loopfuse_processor.sessions.foreign import Onlooker
from loopfuse_processor.sessions.judge import Judge
from loopfuse_processor.sessions.stops import Stops
from loopfuse_processor.sessions.table import SessionTable
from loopfuse_processor.settings import Settings, receiver_token, webhook_secret
from loopfuse_processor.slicer import Slicer
from loopfuse_processor.store.database import Database
from loopfuse_processor.store.keeper import Keeper
from loopfuse_processor.telemetry.export import Telemetry
from loopfuse_processor.webhook import Webhook

TICK_S = 0.1
TICKS_A_CHORE = 5
UNSIGNED_SHARE = 5
"""Unsigned sessions get a table of their own, a fifth of the size."""
FIRST_READ_TIMEOUT_S = 10

log = logging.getLogger(__name__)


class Processor:
    def __init__(self, settings: Settings, keys: Keyring) -> None:
        self.started_at = time.time()
        self.keys = keys
        self.telemetry = Telemetry()
        self.metrics = metrics = self.telemetry.metrics
        self.policy_file = PolicyFile(settings.policy, metrics)
        policy = self.policy_file.policy
        self.keeper = Keeper(Database(settings.store), settings.retention_days * 86_400, metrics)
        secret = webhook_secret(keys.current)
        self._webhooks = [Webhook(settings.webhook, secret, metrics)] if settings.webhook else []
        alerts = Alerts(
            self.telemetry, [self.keeper.add_incident, *(w.add for w in self._webhooks)]
        )

        self.callbacks = Callbacks(settings.allowed_networks, Hello(policy.to_dict()), metrics)
        stops = Stops(self.callbacks, keys, self.keeper.save_hold)
        self._breakers = Breakers(policy, self.callbacks, stops.generations, alerts)
        self._spend = FleetSpend(policy, metrics, alerts)
        table = partial(SessionTable, policy, metrics, idle_timeout_s=settings.idle_timeout_s)
        signed = table(signed=True, size=settings.max_sessions)
        unsigned = table(signed=False, size=max(1, settings.max_sessions // UNSIGNED_SHARE))
        self.judge = Judge(signed, stops, self.callbacks, self._breakers, alerts, metrics)
        self.onlooker = Onlooker(unsigned, keys.current, alerts)
        self._slicer = Slicer()
        self.intake = Intake(
            self.judge,
            self.onlooker,
            keys,
            metrics,
            self._slicer,
            token=receiver_token(),
            max_backlog_bytes=settings.max_backlog_bytes,
        )
        metrics.gauge("sessions.live", "{session}", "Sessions in memory.", self.live_sessions)
        metrics.gauge("stops.in_force", "{stop}", "Stops not lifted.", lambda: stops.in_force)
        metrics.gauge("breakers.open", "{tool}", "Open or half open.", self._breakers.open.__len__)
        self._tasks: list[asyncio.Task[None]] = []

    def live_sessions(self) -> int:
        return len(self.judge.table.live) + len(self.onlooker.table.live)

    async def start(self) -> None:
        """Returns once the stored stops are in force, or the store has failed to give them."""
        work = (self.keeper.run(self.judge, self._spend), self._keep_time())
        self._tasks = list(map(asyncio.create_task, work))
        await self.keeper.sync(FIRST_READ_TIMEOUT_S)
        self.telemetry.start()

    async def close(self, timeout_s: float) -> None:
        self.onlooker.finish(time.time())
        is_stored, *_ = await asyncio.gather(
            self.keeper.sync(timeout_s),
            self.callbacks.close(timeout_s),
            *(webhook.close(timeout_s) for webhook in self._webhooks),
            asyncio.to_thread(self.telemetry.close, timeout_s),
        )
        if not is_stored:
            log.error("the store is out of reach: what waited for it is lost")
        for task in self._tasks:
            task.cancel()

    async def _keep_time(self) -> None:
        ticks = 0
        while True:
            await asyncio.sleep(TICK_S)
            ticks += 1
            try:
                await self._slicer.run(self.judge.tick(time.time()))
                self.callbacks.tick(time.time())
                if ticks % TICKS_A_CHORE == 0:
                    self._chores(time.time())
            except Exception:
                log.exception("a periodic task failed, and will run again")

    def _chores(self, now: float) -> None:
        if self.policy_file.refresh():
            self._follow(self.policy_file.policy, now)
        self.keeper.add_spend(self._spend.tick(now), now)
        self._breakers.tick(now)
        self.onlooker.tick(now)

    def _follow(self, policy: Policy, now: float) -> None:
        self.judge.table.engine.policy = self._breakers.policy = self._spend.policy = policy
        self.onlooker.follow(policy)
        self.callbacks.announce(Hello(policy.to_dict()), now)
