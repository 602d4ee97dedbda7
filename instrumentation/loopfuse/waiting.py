"""`loopfuse.waiting_on`: declared waits, from which deadlocks are found and broken."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Self

from loopfuse import hooks, ladder, process
from loopfuse.either_with import EitherWith
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.partial import Partial
from loopfuse.runtime import Runtime
from loopfuse.sessions import placing
from loopfuse.sessions.state import Session, session_id
from loopfuse_core import wire
from loopfuse_core.step import Wait

_POLL_S = 0.02
_TICK_S = 0.25


def waiting_on(
    target: object,
    *,
    agent: str = "",
    limit_s: float | None = None,
    on_release: Callable[[], object] | None = None,
) -> Waiting:
    """Declare that this block waits for the session `target`.

    With `agent`, it is that agent of this session that waits, for the agent named `target`. If the
    wait closes a cycle or passes its limit, the block raises SessionStopped. An `await` in it is
    interrupted. A thread cannot be, so wait with `until`, or give `on_release` a way to wake it.
    """
    return Waiting(session_id(target), agent and session_id(agent), limit_s, on_release)


class Waiting(EitherWith):
    def __init__(
        self,
        target: str,
        agent: str,
        limit_s: float | None,
        on_release: Callable[[], object] | None,
    ) -> None:
        self._target, self._agent, self._limit_s = target, agent, limit_s
        self._on_release = on_release
        self._released = threading.Event()
        self._task: asyncio.Task[object] | None = None
        self._cancelled = False
        self.session: Session | None = None

    def until(self, ready: Callable[[], object]) -> None:
        """Block until `ready()`, such as an event's `is_set` or a future's `done`."""
        while not ready():
            self._released.wait(_POLL_S)
            self.check()

    def check(self) -> None:
        """Raise SessionStopped if the wait has been broken."""
        if self._released.is_set() and (error := self._error()):
            raise error from None

    def __enter__(self) -> Self:
        self._begin()
        if self._released.is_set():
            self.__exit__(None, None, None)
        with suppress(RuntimeError):  # Not in a coroutine.
            self._task = asyncio.current_task()
        if self._released.is_set():
            self._cancel()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        task, self._task = self._task, None
        self._end()
        also_cancelled_by_app = task and self._cancelled and task.uncancel() > 0
        ours = error is None or (self._cancelled and isinstance(error, asyncio.CancelledError))
        if ours and not also_cancelled_by_app:
            self.check()

    @contained
    def release(self) -> None:
        self._released.set()
        if self._on_release:
            # Not on this thread, which holds our lock.
            threading.Thread(target=self._on_release, name="loopfuse-release", daemon=True).start()
        if task := self._task:
            task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._task and not self._cancelled:
            self._cancelled = self._task.cancel()

    @contained
    def _begin(self) -> None:
        self._runtime = runtime = process.runtime()
        with runtime.lock:
            self.session = placing.session_here(runtime) or runtime.sessions.unnamed(runtime.scope)
            self._id = runtime.random.getrandbits(63)
            runtime.waits[self._id] = self
            if self.session.stop:
                self.release()
            else:
                self._report(self.session, ended=False)
            if runtime.wait_timer is None:
                runtime.wait_timer = threading.Thread(
                    target=_keep_time, args=(runtime,), name="loopfuse-waits", daemon=True
                )
                runtime.wait_timer.start()

    @contained
    def _end(self) -> None:
        if self.session:
            with self._runtime.lock:
                if self._runtime.waits.pop(self._id, None):
                    self._report(self.session, ended=True)

    def _report(self, session: Session, *, ended: bool) -> None:
        event = Wait(time.time(), self._id, self._agent, self._target, self._limit_s, ended)
        ladder.observe(self._runtime, session, event, urgent=True)

    @contained
    def _error(self) -> SessionStopped | None:
        session = self.session
        if not (session and session.stop):
            return None
        with self._runtime.lock:
            error, delay_s = ladder.refuse(session, session.stop, time.time(), Partial())
            notices, session.notices = session.notices, ()
        hooks.tell(notices)
        time.sleep(min(delay_s, _POLL_S))  # A retry loop must not spin, nor hold an event loop up.
        return error


@contained
def _keep_time(runtime: Runtime) -> None:
    """Runs while anything waits."""
    heartbeat_at = time.monotonic()
    while True:
        time.sleep(_TICK_S)
        with runtime.lock:
            waiters = {
                each.session.watch: each.session for each in runtime.waits.values() if each.session
            }
            if not waiters:
                runtime.wait_timer = None
                return
            if time.monotonic() - heartbeat_at > wire.HELLO_INTERVAL_S:
                heartbeat_at = time.monotonic()
                for session in waiters.values():
                    runtime.reporter.send(session, soon=True, even_if_empty=True)
            # Only a processor can see that a target in another process is still at work.
            overdue = () if runtime.hello_is_fresh else runtime.engine.tick(time.time())
            for watch, verdict in overdue:
                ladder.stop_here(runtime, waiters[watch], verdict)
