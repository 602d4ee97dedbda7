"""The gate that every model call passes, and the record of what it cost.

An adapter describes its call as a Request and drives the ModelCall that it gets:

    call = gate.admit(request)         # in `contained` code: after a fault, just make the call
    call.proceed()                     # raises SessionStopped, or await call.proceed_async()
    with call:                         # add call.note to what is sent; a failure ends the span
        result = send()
    call.hear(text)                    # for a stream, now and then; check call.cut_off()
    call.finish(reply)                 # once the reply is whole, from any thread

Of the methods, only `proceed` raises. `finish` and `fail` work once, whichever comes first.
"""

import time
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from loopfuse import hooks, ladder, process, replies, scope, spans
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.partial import MAX_ATTEMPTS, Partial, Trail
from loopfuse.request import Reply, Request
from loopfuse.runtime import Runtime
from loopfuse.sessions import placing
from loopfuse.sessions.links import Turn
from loopfuse.sessions.placing import Placed
from loopfuse.sessions.state import Session, Stop
from loopfuse_core.rules.chant import Chant

if TYPE_CHECKING:
    from loopfuse.frameworks.sending import Sending


def admit(request: Request) -> ModelCall:
    runtime = process.runtime()
    runtime.start_loading()
    with runtime.lock:
        placed = placing.place(runtime, request, time.time())
        turn, session = placed.turn, placed.turn.session
        note = turn.parent.note if turn.parent else None
        call = ModelCall(runtime, placed, turn, session, note, placed.delay_s)
        if session.held and request.is_turn:
            ladder.count_held_turn(runtime, session)
        if session.stop and not placed.exempt:
            call.refusal, call.delay_s = call.refuse(session.stop)
        elif request.is_turn:
            scope.last_turn.set(turn)
        runtime.reporter.introduce(session)
    if session.notices:
        call.note = call.tell_hooks() or note
    return call


@dataclass(slots=True, eq=False)  # Not a Struct, whose fields are slow to set.
class ModelCall:
    _runtime: Runtime
    _placed: Placed
    turn: Turn
    session: Session
    note: str | None
    """A nudge, for the adapter to add to the end of what is sent."""
    delay_s: float
    refusal: SessionStopped | None = None
    done: bool = False
    sending: Sending | None = None
    """The framework's side of the call, if it is made through one."""
    _span: trace.Span | None = None
    _inside: context.Context | None = None
    _chant: Chant | None = None
    _call_token: Any = None
    _span_token: Any = None

    def proceed(self) -> None:
        if self.delay_s:
            time.sleep(self.delay_s)
        if self.refusal:
            raise self.refusal
        self._span = spans.start_model_span(self._runtime, self._placed)
        if self._span is not None:
            self._inside = trace.set_span_in_context(self._span, self._placed.around.context)

    async def proceed_async(self) -> None:
        if self.delay_s or self.refusal:
            import anyio

            await anyio.sleep(self.delay_s)
            self.delay_s = 0
        self.proceed()

    def __enter__(self) -> None:
        """May be entered again, as for each step of a lazy stream, but not across a yield."""
        self._call_token = scope.open_call.set(self)
        if self._inside is not None:
            self._span_token = context.attach(self._inside)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        scope.open_call.reset(self._call_token)
        if self._inside is not None:
            context.detach(self._span_token)
        if error is not None and not isinstance(error, StopIteration | StopAsyncIteration):
            self.fail(error)

    @contained
    def hear(self, text: str) -> None:
        """Listen to a stream's text for a chant. Pieces of some hundred characters are cheapest."""
        self._chant = self._chant or Chant()
        if not self.done and (evidence := self._chant.feed(text)):
            with self._runtime.lock:
                ladder.stop_for(self._runtime, self.turn, "chant", evidence)

    @contained
    def cut_off(self) -> SessionStopped | None:
        """The exception to raise in an open stream, if its session has been stopped."""
        if not (stop := self.session.stop):
            return None
        with self._runtime.lock:
            error, _ = self.refuse(stop)
        self.tell_hooks()
        return error

    @contained
    def finish(self, reply: Reply, error: BaseException | None = None) -> None:
        """`error` is what ended a call that was paid for all the same, such as a broken stream."""
        if self.done:
            return
        self.done, self.turn.settle = True, None
        try:
            replies.record(self._runtime, self._placed, reply, error, self._span)
        finally:
            if self._span:
                self._span.end()
        if self.session.notices:
            self.tell_hooks()

    @contained
    def amend(self, reply: Reply) -> None:
        """Give the real reply of a call that finished with a placeholder."""
        replies.amend(self._runtime, self._placed, reply)

    @contained
    def fail(self, error: BaseException) -> None:
        """End a call that got no reply, and so cost nothing."""
        if self.done or not self._span:
            return
        self.done = True
        try:
            spans.describe_error(self._span, error)
            self._runtime.reporter.attach(self.session, self._span)
        finally:
            self._span.end()

    def tell_hooks(self) -> str | None:
        if not self.session.notices:
            return None
        with self._runtime.lock:
            notices, self.session.notices = self.session.notices, ()
        note = hooks.tell(notices)
        if note and self.note and self.turn.parent:
            self.turn.parent.note = note
            return note
        return None

    def refuse(self, stop: Stop) -> tuple[SessionStopped, float]:
        placed, parent, now = self._placed, self.turn.parent, time.time()
        if stop.words_of_user is None and placed.request.is_turn:
            stop.words_of_user = placed.tail.last_words_of_user()
        if parent and parent.keys:
            self._runtime.links.pin(parent, now)
        return ladder.refuse(self.session, stop, now, self._work_so_far(), placed.frame.task)

    @contained
    def _work_so_far(self) -> Partial:
        recent = [exchange for exchange, _ in islice(self._placed.tail.exchanges(), MAX_ATTEMPTS)]
        return (self.session.trail or Trail(reversed(recent))).partial(self._runtime.reader)
