"""Orders on their way to kill switches.

Each endpoint has an outbox and a task of its own, so a dead one delays no other. A newer Order on
the same subject replaces an older one that is still waiting.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from ipaddress import ip_address
from itertools import islice

import msgspec

from loopfuse_core.keys import Key
from loopfuse_core.wire import (
    HELLO_INTERVAL_S,
    ORDERS_PATH,
    SIGNATURE_HEADER,
    Breaker,
    Greeting,
    Hello,
    Order,
    Origin,
    seal_order,
)
from loopfuse_processor.posting import post
from loopfuse_processor.records import EndpointStatus
from loopfuse_processor.settings import Address, Network
from loopfuse_processor.telemetry.metrics import Metrics

MAX_ENDPOINTS = 20_000
MAX_PENDING_ORDERS = 2_000
BROADCAST_A_TICK = 32
TIMEOUT_S = 2.0
RETRY_DELAYS_S = (0.05, 0.2, 0.5, 1, 2, *[5] * 12, *[30] * 8, *[300] * 11)
"""An hour in all. After the last, the outbox waits until the endpoint is heard from again."""
ACKNOWLEDGE_WITHIN_S = 5.0
FORGET_AFTER_S = 24 * 3600
MIN_CLOCK_ERROR_S = 1.0 + TIMEOUT_S
"""A Date header has whole seconds and may be a timeout old, so it shows no less than this."""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Letter:
    order: Order
    decided_at: float | None
    """Given for a Stop to the process that is running the session: the kill that is timed."""
    overdue: asyncio.TimerHandle | None = None


@dataclass(slots=True, eq=False)
class Endpoint:
    target: str
    scope: str
    service: str
    key: Key
    address: Address | None
    """None if it may not be called."""
    last_seen_at: float = 0.0
    hello_due_at: float = 0.0
    clock_ahead_s: float = 0.0
    greeting: Greeting | None = None
    last_result: str = "pending"
    last_detail: str = ""
    last_callback_at: float | None = None
    outbox: dict[Hashable, _Letter] = field(default_factory=dict)
    failures: int = 0
    courier: asyncio.Task[None] | None = None
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def status(self) -> EndpointStatus:
        return EndpointStatus(
            self.target,
            self.scope,
            self.service,
            self.key.id.hex(),
            self.last_seen_at,
            self.greeting,
            self.last_result,
            self.last_detail,
            self.last_callback_at,
            len(self.outbox),
        )


class Callbacks:
    def __init__(self, allowed: Iterable[Network], hello: Hello, metrics: Metrics) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        """The one that was greeted longest ago comes first."""
        self.on_new_endpoint: list[Callable[[Endpoint], None]] = []
        self.allowed = tuple(allowed)
        self._hello = hello
        self._metrics = metrics
        self._unstarted: dict[Endpoint, None] = {}
        metrics.gauge("endpoints", "{endpoint}", "Kill switches known.", self.endpoints.__len__)

    def heard_from(self, origin: Origin, key: Key, now: float) -> Endpoint:
        """Until its `hello_due_at`, a caller that holds the Endpoint need not call again."""
        target = origin.endpoint
        endpoint = self.endpoints.get(target) or self.add(target, origin.scope, origin.service, key)
        endpoint.last_seen_at = now
        if now >= endpoint.hello_due_at:
            is_new = not endpoint.hello_due_at
            endpoint.key, endpoint.hello_due_at = key, now + HELLO_INTERVAL_S
            endpoint.failures = 0
            self.endpoints[target] = self.endpoints.pop(target)
            for welcome in self.on_new_endpoint if is_new else ():
                welcome(endpoint)
            self.send(endpoint, self._hello)
        return endpoint

    def add(self, target: str, scope: str, service: str, key: Key) -> Endpoint:
        if len(self.endpoints) >= MAX_ENDPOINTS:
            self._forget(next(iter(self.endpoints.values())))
        endpoint = Endpoint(target, scope, service, key, self._address(target), time.time())
        self.endpoints[target] = endpoint
        if endpoint.address is None:
            endpoint.last_result = "not_allowed"
            endpoint.last_detail = "not an IP address in the allowed networks"
            log.warning("%r of %r is not in the allowed networks", target, service)
        return endpoint

    def in_scope(self, scope: str) -> list[Endpoint]:
        """The most recently active first."""
        return [each for each in reversed(self.endpoints.values()) if each.scope == scope]

    def send(self, endpoint: Endpoint, order: Order, *, decided_at: float | None = None) -> None:
        self._enqueue(endpoint, order, decided_at)
        self._dispatch(endpoint)

    def broadcast(self, endpoints: Iterable[Endpoint], order: Order) -> None:
        """Past the first few, a tick at a time: a whole fleet at once would starve the kills."""
        for place, endpoint in enumerate(endpoints):
            self._enqueue(endpoint, order, None)
            if place < BROADCAST_A_TICK:
                self._dispatch(endpoint)
            else:
                self._unstarted[endpoint] = None

    def confirm(self, endpoint: Endpoint | None, session: Hashable) -> None:
        """The app has stopped the session itself, and may well exit before it can answer."""
        if endpoint and (letter := endpoint.outbox.get(session)) and letter.overdue:
            letter.overdue.cancel()

    def announce(self, hello: Hello, now: float) -> None:
        """Greet with a new policy from here on, and at once where spans are flowing."""
        self._hello = hello
        self.broadcast((each for each in self.endpoints.values() if now < each.hello_due_at), hello)

    def tick(self, now: float) -> None:
        for endpoint in list(islice(self._unstarted, BROADCAST_A_TICK)):
            del self._unstarted[endpoint]
            self._dispatch(endpoint)
        while self.endpoints:
            oldest = next(iter(self.endpoints.values()))
            if now - oldest.last_seen_at < FORGET_AFTER_S:
                return
            self._forget(oldest)

    async def close(self, timeout_s: float) -> None:
        """Give Orders to endpoints that answer a last chance to arrive."""
        busy = [(each.courier, each.last_result) for each in self.endpoints.values()]
        if hopeful := [task for task, result in busy if task and result in ("ok", "pending")]:
            await asyncio.wait(hopeful, timeout=timeout_s)
        for endpoint in list(self.endpoints.values()):
            self._forget(endpoint)

    def _dispatch(self, endpoint: Endpoint) -> None:
        endpoint.has_news.set()
        if endpoint.outbox and not endpoint.courier:
            endpoint.courier = asyncio.create_task(self._deliver(endpoint))

    def _enqueue(self, endpoint: Endpoint, order: Order, decided_at: float | None) -> None:
        if endpoint.address is None:
            self._metrics.callbacks[_kind(order), "not_allowed"] += 1
            self._metrics.kills_unacknowledged[()] += decided_at is not None
            return
        letter, subject = _Letter(order, decided_at), _subject(order)
        if decided_at is not None:
            loop = asyncio.get_running_loop()
            letter.overdue = loop.call_later(ACKNOWLEDGE_WITHIN_S, self._count_unacknowledged)
        endpoint.outbox.pop(subject, None)
        endpoint.outbox[subject] = letter
        if len(endpoint.outbox) > MAX_PENDING_ORDERS:
            del endpoint.outbox[next(iter(endpoint.outbox))]

    def _forget(self, endpoint: Endpoint) -> None:
        del self.endpoints[endpoint.target]
        endpoint.hello_due_at = 0.0
        self._unstarted.pop(endpoint, None)
        if endpoint.courier:
            endpoint.courier.cancel()

    def _address(self, target: str) -> Address | None:
        try:
            host, port = Address.parse(target.partition("/")[0])
            ip = ip_address(host)
        except ValueError:
            return None
        allowed = "%" not in host and any(ip in network for network in self.allowed)
        return Address(str(ip), port) if allowed else None

    def _count_unacknowledged(self) -> None:
        self._metrics.kills_unacknowledged[()] += 1

    async def _deliver(self, endpoint: Endpoint) -> None:
        try:
            while endpoint.outbox and endpoint.failures < len(RETRY_DELAYS_S):
                if await self._deliver_newest(endpoint):
                    endpoint.failures = 0
                else:
                    endpoint.failures += 1
                    await self._rest(endpoint, RETRY_DELAYS_S[endpoint.failures - 1])
        finally:
            endpoint.courier = None

    async def _rest(self, endpoint: Endpoint, delay_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(delay_s):
                await endpoint.has_news.wait()

    async def _deliver_newest(self, endpoint: Endpoint) -> bool:
        """Newest first, so that a backlog never stands before a fresh Stop."""
        endpoint.has_news.clear()
        subject, letter = next(reversed(endpoint.outbox.items()))
        result, detail = await self._post(endpoint, letter.order)
        self._note(endpoint, letter.order, result, detail)
        if endpoint.outbox.get(subject) is letter:
            del endpoint.outbox[subject]
            if result != "ok":  # To the far end: one that is always refused must hold up no other.
                endpoint.outbox = {subject: letter, **endpoint.outbox}
        if result == "ok" and letter.overdue and letter.decided_at is not None:
            letter.overdue.cancel()
            self._metrics.time_to_kill(max(0.0, time.time() - letter.decided_at))
        return result == "ok"

    def _note(self, endpoint: Endpoint, order: Order, result: str, detail: str) -> None:
        self._metrics.callbacks[_kind(order), result] += 1
        if result not in ("ok", endpoint.last_result):
            log.warning("%r of %r: %s %r", endpoint.target, endpoint.service, result, detail)
        endpoint.last_result, endpoint.last_detail = result, detail
        endpoint.last_callback_at = time.time()

    async def _post(self, endpoint: Endpoint, order: Order) -> tuple[str, str]:
        """The result and its detail."""
        assert endpoint.address
        now = time.time()
        body, signature = seal_order(order, endpoint.key, target=endpoint.target, now=now)
        headers = {SIGNATURE_HEADER: signature, "Content-Type": "application/json"}
        try:
            async with asyncio.timeout(TIMEOUT_S):
                answer = await post(endpoint.address, ORDERS_PATH, headers, body)
        except TimeoutError:
            return "timeout", f"no answer in {TIMEOUT_S:g} s"
        except OSError as error:
            return "unreachable", str(error)[:200]
        if answer.status == HTTPStatus.UNAUTHORIZED:
            return "refused", answer.body[:40].decode(errors="replace")
        if answer.status != HTTPStatus.OK:
            return "error", f"HTTP {answer.status}"
        if isinstance(order, Hello):
            endpoint.clock_ahead_s = _clock_ahead_s(answer.date, now)
            with suppress(ValueError, RecursionError):
                endpoint.greeting = msgspec.json.decode(answer.body, type=Greeting)
        return "ok", ""


def _clock_ahead_s(date: str, now: float) -> float:
    try:
        ahead_s = parsedate_to_datetime(date).timestamp() + 0.5 - now
    except ValueError, OverflowError:
        return 0.0
    return ahead_s if abs(ahead_s) > MIN_CLOCK_ERROR_S else 0.0


def _kind(order: Order) -> str:
    return str(order.__struct_config__.tag)


def _subject(order: Order) -> Hashable:
    if isinstance(order, Hello):
        return Hello
    if isinstance(order, Breaker):
        return order.tool
    return order.scope, order.session
