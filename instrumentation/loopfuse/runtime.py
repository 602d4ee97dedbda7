"""The parts that one process holds, wired together. One lock guards all of their state."""

import os
import threading
import time
from importlib.metadata import version
from random import Random
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import Resource

from loopfuse.faults import contained, logger
from loopfuse.process import Setup
from loopfuse.reporting.reporter import Reporter
from loopfuse.sessions.links import Links
from loopfuse.sessions.state import Session, Sessions
from loopfuse_core import host, pricing, wire
from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.policy import Policy, PolicyError, Profile

if TYPE_CHECKING:
    from loopfuse.waiting import Waiting
    from loopfuse_core.wire import Breaker

VERSION = version("loopfuse")


class Runtime:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        # Re-entrant, since the collector may finish an abandoned stream at any allocation.
        self.lock = threading.RLock()
        self.random = Random()  # Not the module's, which the app may have seeded.
        provider = setup.tracer_provider or trace.get_tracer_provider()
        self.tracer = provider.get_tracer(wire.SCOPE_NAME, VERSION)
        self.resource: Resource = getattr(provider, "resource", None) or Resource.create()
        self.service = str(self.resource.attributes.get("service.name", "unknown_service"))
        self.scope = str(self.resource.attributes.get("service.namespace") or self.service)

        self.keys = host.load_keys()
        self.reader = StepReader(self.keys.current)
        self.engine = Engine(setup.policy or _local_policy())
        self.pricer = pricing.Pricer(self.engine.policy.prices)
        self.sessions = Sessions(self.engine, self.service, self.random)
        self.links = Links()
        self.reporter = Reporter(self)
        self.waits: dict[int, Waiting] = {}
        self.wait_timer: threading.Thread | None = None
        self.breakers: dict[str, tuple[Breaker, float]] = {}
        self._pid = os.getpid()
        self._hello_fades_at = -float("inf")
        self._loader: threading.Thread | None = None

    @property
    def is_inherited(self) -> bool:
        """Under gevent our threads outlive a fork, and can run before the child abandons them."""
        return os.getpid() != self._pid

    @property
    def hello_is_fresh(self) -> bool:
        return time.monotonic() < self._hello_fades_at

    def greeted(self, hello: wire.Hello) -> None:
        """Follow the processor's policy, except where this app has settings of its own."""
        self._hello_fades_at = time.monotonic() + wire.HELLO_FRESH_S
        if self.setup.policy or os.environ.get("LOOPFUSE_POLICY"):
            return
        policy = Policy.from_dict(hello.policy)
        if os.environ.get("LOOPFUSE_MODE"):
            policy = policy.in_mode(self.engine.policy.mode)
        if policy != self.engine.policy:
            self.engine.policy, self.pricer = policy, pricing.Pricer(policy.prices)

    def profile(self, session: Session | None, agent: str = "") -> Profile:
        task_type = session.watch.task_type if session else ""
        return self.engine.policy.profile(self.service, task_type, agent)

    def enforces(self, session: Session | None, agent: str = "") -> bool:
        return self.profile(session, agent).mode == "enforce"

    def count_refusal(self, kind: str, cause: str) -> None:
        meter = metrics.get_meter(wire.SCOPE_NAME, VERSION, self.setup.meter_provider)
        meter.create_counter(
            "loopfuse.app.refusals", "{message}", "Callbacks and baggage that were not trusted."
        ).add(1, {"loopfuse.kind": kind, "loopfuse.cause": cause})

    def start_loading(self) -> None:
        """Read the price list while the first model call is under way."""
        if self._loader is None:
            load = contained(pricing.load_price_list)
            self._loader = threading.Thread(target=load, name="loopfuse-prices", daemon=True)
            self._loader.start()

    def finish_loading(self) -> None:
        """A child forked in the middle of an import would wait for that import for ever."""
        if self._loader and self._loader.is_alive():
            self._loader.join()

    def close(self) -> None:
        self.reporter.close()
        self.finish_loading()

    def abandon(self) -> None:
        """In a forked child, where this Runtime's threads do not exist."""
        self.lock = threading.RLock()
        self.reporter.abandon()


def _local_policy() -> Policy:
    try:
        return host.load_policy()
    except PolicyError as error:
        logger.error("loopfuse: using the default policy, because of this: %s", error)
        observe = os.environ.get("LOOPFUSE_MODE", "").strip().lower() == "observe"
        return Policy.from_dict({"mode": "observe"} if observe else {})
