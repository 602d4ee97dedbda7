"""The gate that every model call passes, and the record of what it cost.

An adapter describes its call as a Request and drives the ModelCall that it gets:

    call = gate.admit(request)         # None after a fault of ours: just make the call
    call.proceed()                     # raises SessionStopped, or await call.proceed_async()
    with call:                         # add call.note to what is sent; a failure ends the span
        result = send()
    call.hear(text)                    # for a stream, now and then; check call.cut_off()
    call.finish(reply)                 # once the reply is whole, from any thread

Only `proceed` raises. `finish` and `fail` do their work once, whichever comes first.
"""

import time
from itertools import islice
from types import TracebackType

from opentelemetry import context, trace

from loopfuse import hooks, ladder, placing, process, scope, spans, streaks
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained, warn_once
from loopfuse.links import reply_key
from loopfuse.partial import MAX_ATTEMPTS, Partial, Trail
from loopfuse.request import Reply, Request
from loopfuse.runtime import Runtime
from loopfuse.sessions import Stop
from loopfuse.usage import estimate
from loopfuse_core.pricing import Usage
from loopfuse_core.rules.chant import Chant
from loopfuse_core.step import MAIN_BRANCH, Ending, Spend
from loopfuse_core.verdict import Action, Evidence, Verdict

_FREE_RESTARTS = 3
_LONGEST_RESTART_DELAY_S = 30


@contained
def admit(request: Request) -> "ModelCall":
    runtime, now = process.runtime(), time.time()
    runtime.start_loading()
    with runtime.lock:
        call = ModelCall(runtime, request, now)
    call.note = call.tell_hooks() or call.note
    return call


class ModelCall:
    def __init__(self, runtime: Runtime, request: Request, now: float) -> None:
        self._runtime, self._request, self._began_at = runtime, request, now
        self.turn, self._depth, self._lane, self._tail = placing.place(runtime, request, now)
        self.session = session = self.turn.session
        self._span: trace.Span | None = None
        self._chant: Chant | None = None
        self.done = False
        self._refusal: SessionStopped | None = None
        self._delay_s = 0.0
        self.note = self.turn.parent.note if self.turn.parent else None
        """A nudge, for the adapter to add to the end of what is sent."""

        if request.is_turn:
            self._before = placing.own_turn(runtime)
            ladder.count_held_turn(runtime, session)
            if not session.stop:
                scope.last_turn.set(self.turn)
        if session.stop:
            self._refusal, self._delay_s = self._refuse(session.stop, now)
        elif session.restarts > _FREE_RESTARTS and not session.latest:
            # It may be another user with the same prompt, so it is slowed and not refused.
            self._delay_s = min(2 ** (session.restarts - _FREE_RESTARTS), _LONGEST_RESTART_DELAY_S)
        runtime.reporter.introduce(session)

    def proceed(self) -> None:
        if self._delay_s:
            time.sleep(self._delay_s)
        self._raise_or_start()

    async def proceed_async(self) -> None:
        if self._delay_s or self._refusal:
            import anyio

            await anyio.sleep(self._delay_s)
        self._raise_or_start()

    def __enter__(self) -> None:
        """May be entered again, as for each step of a lazy stream, but not across a yield."""
        span_token = context.attach(trace.set_span_in_context(self._span)) if self._span else None
        self._tokens = scope.open_call.set(self), span_token

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        call_token, span_token = self._tokens
        scope.open_call.reset(call_token)
        if span_token:
            context.detach(span_token)
        if error is not None and not isinstance(error, StopIteration | StopAsyncIteration):
            self.fail(error)

    @contained
    def hear(self, text: str) -> None:
        """Listen to a stream's text for a chant. Pieces of some hundred characters are cheapest."""
        self._chant = self._chant or Chant()
        if not self.done and (evidence := self._chant.feed(text)):
            with self._runtime.lock:
                self._stop("chant", evidence)

    @contained
    def cut_off(self) -> SessionStopped | None:
        """The exception to raise in an open stream, if its session has been stopped."""
        if not (stop := self.session.stop):
            return None
        with self._runtime.lock:
            error, _ = self._refuse(stop, time.time())
        self.tell_hooks()
        return error

    @contained
    def finish(self, reply: Reply, error: BaseException | None = None) -> None:
        """`error` is what ended a call that was paid for all the same, such as a broken stream."""
        if self.done:
            return
        self.done, now = True, time.time()
        self.turn.settle = None
        try:
            self._account(reply, error, now)
        finally:
            if self._span:
                self._span.end()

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
            notices, self.session.notices = self.session.notices, []
        note = hooks.tell(notices)
        if note and self.note and self.turn.parent:
            self.turn.parent.note = note
            return note
        return None

    def _raise_or_start(self) -> None:
        if self._refusal:
            raise self._refusal
        self._span = spans.start_model_span(self._runtime, self._request, self.turn)

    def _refuse(self, stop: Stop, now: float) -> tuple[SessionStopped, float]:
        if stop.partial is None and self._request.is_turn:
            stop.words_of_user = self._tail.last_words_of_user()
            recent = [exchange for exchange, _ in islice(self._tail.exchanges(), MAX_ATTEMPTS)]
            stop.partial = contained(self._partial)(Trail(reversed(recent)))
        if self.turn.parent and self.turn.parent.keys:
            self._runtime.links.pin(self.turn.parent, now)
        return ladder.refuse(self.session, stop, now, (self._request.frame or scope.frame()).task)

    def _partial(self, trail: Trail) -> Partial:
        return (self.session.trail or trail).partial(self._runtime.reader)

    def _account(self, reply: Reply, error: BaseException | None, now: float) -> None:
        runtime, request, session, turn = self._runtime, self._request, self.session, self.turn
        usage = reply.usage or estimate(request, reply, turn)
        turn.tokens = usage.input_tokens + usage.output_tokens
        cost = self._cost(reply, usage, now)
        is_turn = request.is_turn
        spend = Spend(
            now, turn.branch, self._depth, usage.input_tokens, usage.output_tokens, cost, is_turn
        )
        with runtime.lock:
            if is_turn and reply.choices:
                self._remember(reply, now)
            ladder.observe(runtime, session, spend)
            if is_turn and reply.choices and not error:
                self._conclude(now)
            if self._span:
                runtime.reporter.attach(session, self._span)
        if self._span:
            spans.describe_reply(self._span, reply, usage, cost, error)
        self.tell_hooks()

    def _cost(self, reply: Reply, usage: Usage, now: float) -> float | None:
        model = reply.model or self._request.model
        if not (usage.input_tokens or usage.output_tokens):
            return 0.0
        cost = self._runtime.pricer.cost(
            model,
            usage,
            provider=self._request.provider,
            api_url=self._request.api_url,
            requested_model=self._request.model,
            service_tier=reply.service_tier,
            at=now,
        )
        if cost is None:
            self.session.unpriced = True
            message = "no price is known for the model %r. Add one under [prices] in the policy."
            warn_once(("price", model), message, model)
        return cost

    def _remember(self, reply: Reply, now: float) -> None:
        """Index the reply, for the request or the tool call that will continue it."""
        runtime, session, turn = self._runtime, self.session, self.turn
        turn.reply, turn.ended_at, session.latest = reply.choices[0], now, turn
        keys: set[object] = {*map(reply_key, reply.choices), reply.id} - {""}
        blocked = turn.parent.blocked if turn.parent else ()
        for call in turn.reply.calls:
            if blocked or call.name in scope.tool_names:
                key = runtime.reader.call_key(call.name, call.arguments)
                keys.add(("call", key))
                if key in blocked:
                    session.blocked_calls = [*session.blocked_calls[-63:], call]
        if turn.parent:
            turn.parent.children += 1
        if (prompt := self._tail.at(0)) and prompt.role == "user" and not turn.reply.calls:
            turn.prompt = len(prompt.text), hash(prompt.text)
        runtime.links.add(turn, list(keys))
        if self._lane is not None:
            placing.join_lane(turn, self._lane)

    def _conclude(self, now: float) -> None:
        runtime, session, turn = self._runtime, self.session, self.turn
        if evidence := streaks.extend(turn, self._before, self._request, self._began_at):
            self._stop("repeat", evidence)
        # Where no block or invocation marks a run's end, an answer after tool results does.
        newest = self._tail.at(0)
        answered = turn.reply and not turn.reply.calls and newest and newest.role == "tool"
        unmarked = scope.entry.get() is None and self._lane is None
        if answered and unmarked and turn.branch == MAIN_BRANCH:
            ladder.observe(runtime, session, Ending(now, ladder.status(session)))

    def _stop(self, rule: str, evidence: Evidence) -> None:
        """For the two loops that only this process can see, unless the policy lifts their rule."""
        profile = self._runtime.profile(self.session, self.turn.agent)
        if getattr(profile.loops, rule) and not self.session.watch.stopped:
            turn, enforced = max(self.session.watch.turns, 1), profile.mode == "enforce"
            verdict = Verdict(time.time(), Action.STOP, rule, turn, evidence, enforced)
            ladder.stop_here(self._runtime, self.session, verdict)
