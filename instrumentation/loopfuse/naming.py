"""What an app may tell us: which calls are one session, and that its task has moved on."""

import time
from types import TracebackType
from typing import Self

from opentelemetry.trace import Span

from loopfuse import ladder, process, scope, spans
from loopfuse.canonical import canonical
from loopfuse.either_with import EitherWith
from loopfuse.faults import contained
from loopfuse.scope import Entry
from loopfuse.sessions import baggage, placing
from loopfuse.sessions.state import Session, session_id
from loopfuse_core.step import Ending, Status


def session(id: object, *, task_type: str = "") -> SessionBlock:
    """Every model call inside the `with` or `async with` block belongs to the session `id`.

    `task_type` picks a profile of the policy.
    """
    if id is None or id == "":
        raise ValueError("a session needs an id: with none, every user would share one session")
    return SessionBlock(session_id(id), task_type)


@contained
def progress(*state: object, **named_state: object) -> None:
    """Report the task's state, as plain data. A turn in which it changes has made progress."""
    runtime = process.runtime()
    with runtime.lock:
        if current := placing.session_here(runtime):
            current.progress = runtime.reader.digest(
                canonical((state, named_state), by_identity=False)
            )


class SessionBlock(EitherWith):
    def __init__(self, id: str, task_type: str) -> None:
        self.id = id
        self.status: Status | None = None
        """How the run ended. None until the block does, or if it left a tool call to another."""
        self._entry = Entry(id, task_type)

    @property
    def turns(self) -> int:
        return self._entry.session.watch.turns if self._entry.session else 0

    @property
    def tokens(self) -> int:
        return self._entry.session.watch.tokens if self._entry.session else 0

    @property
    def cost_usd(self) -> float | None:
        """None if a model's price is unknown."""
        known = self._entry.session
        return 0.0 if known is None else None if known.unpriced else known.watch.cost_usd

    def give_up(self) -> None:
        """Record that the agent said it could not finish."""
        self.status = Status.GAVE_UP

    def __enter__(self) -> Self:
        outer = scope.entry.get()
        self._nested = outer is not None and outer.name == self.id
        if outer and self._nested:
            self._entry = outer
        else:
            self._entry = Entry(self.id, self._entry.task_type, outer=outer)
            scope.entry.set(self._entry)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._nested:
            return
        # Not `reset`: blocks in generators end in any order, and even in another task.
        self._entry.left, entry = True, scope.entry.get()
        while entry and entry.left:
            entry = entry.outer
        scope.entry.set(entry)
        if self._entry.session:
            self.status = end_run(self._entry.session, error, self.status)


@contained
def end_run(
    session: Session,
    error: BaseException | None,
    claimed: Status | None = None,
    span: Span | None = None,
) -> Status | None:
    """Report how a run ended, on `span` or else on a short span of its own."""
    runtime, reply = process.runtime(), session.latest and session.latest.reply
    with runtime.lock:
        status = ladder.status(session)
        if not session.stop:
            if error is None and claimed is None and reply and reply.calls:
                return None
            status = Status.FAILED if error else claimed or status
        if baggage.inbound() is None:  # Otherwise the run is the calling service's to end.
            ladder.observe(runtime, session, Ending(time.time(), status))
    if span:
        runtime.reporter.attach(session, span)
    elif session.on_spans < session.events:
        spans.report_alone(runtime, session)
    return status
