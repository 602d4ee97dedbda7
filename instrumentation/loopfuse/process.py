"""The one Runtime of this process: made on first use, and again after a fork."""

import os
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from loopfuse.runtime import Runtime
    from loopfuse_core.policy import Policy


@dataclass(frozen=True)
class Setup:
    tracer_provider: TracerProvider | None = None
    meter_provider: MeterProvider | None = None
    patched: Collection[str] = ()
    connect: bool = False
    """Whether to open the kill switch and report to a processor."""
    policy: Policy | None = None
    """In place of LOOPFUSE_POLICY."""


setup = Setup()
_runtime: Runtime | None = None
_lock = threading.RLock()


def runtime() -> Runtime:
    return _runtime or _start()


def configure(new: Setup) -> None:
    """Forget every session, and use `new` from here on."""
    global setup, _runtime
    with _lock:
        old, _runtime, setup = _runtime, None, new
    if old:
        old.close()


def _start() -> Runtime:
    global _runtime
    with _lock:
        from loopfuse.runtime import Runtime

        _runtime = _runtime or Runtime(setup)
        return _runtime


def _before_fork() -> None:
    _lock.acquire()
    if _runtime:
        _runtime.finish_loading()


def _in_child() -> None:
    global _runtime, _lock
    inherited, _runtime, _lock = _runtime, None, threading.RLock()
    if inherited:
        inherited.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
    )
