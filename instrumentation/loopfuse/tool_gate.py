"""The gate that every tool call passes, where we run the tool.

run = tool_gate.admit(name, arguments, call_id)   # in `contained` code: after a fault, just run it
if refusal := run.refuse():                       # or await run.refuse_async()
    return refusal                                # as the tool's result: never raise it
with run:
    return tool()
"""

import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from opentelemetry import context, trace

from loopfuse import advice, ladder, process, scope, spans
from loopfuse.advice import Refusal
from loopfuse.faults import contained
from loopfuse.runtime import Runtime
from loopfuse.scope import Frame
from loopfuse.sessions import placing, runs
from loopfuse.sessions.state import Session
from loopfuse.statuses import status_of
from loopfuse_core.message import Failure, Message, ToolCall

_MAX_UNREAD_FAILURES = 64

current: ContextVar[ToolRun | None] = ContextVar("loopfuse.tool_run", default=None)


def admit(name: str, arguments: str | Mapping[str, Any], call_id: str = "") -> ToolRun:
    runtime = process.runtime()
    run = ToolRun(runtime, ToolCall(call_id, name, arguments), scope.frame())
    with runtime.lock:
        run.decide()
    return run


@dataclass(slots=True, eq=False)  # Not a Struct, whose fields are slow to set.
class ToolRun:
    _runtime: Runtime
    call: ToolCall
    _frame: Frame
    session: Session | None = None
    claimed: bool = False
    """By the `@loopfuse.tool` function that a framework's tool wraps."""
    steers: Callable[[BaseException], bool] | None = None
    """For a framework that also steers by exceptions."""
    _refusal: Refusal | None = None
    _delay_s: float = 0
    _span: trace.Span | None = None
    _tokens: tuple[Any, ...] = ()

    def decide(self) -> None:
        session = self.session = placing.known_session(self._runtime, self._frame) or self._caller()
        if session and session.latest:
            session.latest.ran_tool = True
        if session and session.stop and not self._precedes_person(session):
            self._delay_s = ladder.slow_down(session.stop, time.time())
            self._refusal = advice.STOPPED
        elif session and session.blocked_calls and self._take_block(session):
            self._refusal = advice.REPEATED
        elif self.call.name in self._runtime.breakers and self._circuit_is_open():
            self._refusal = advice.CIRCUIT_OPEN

    def refuse(self) -> Refusal | None:
        """The answer to give in place of running the tool, if it is not to run."""
        if self._delay_s:
            time.sleep(self._delay_s)
        return self._refusal and self.answer(self._refusal)

    async def refuse_async(self) -> Refusal | None:
        if self._delay_s:
            import anyio

            await anyio.sleep(self._delay_s)
        return self._refusal and self.answer(self._refusal)

    def answer(self, refusal: Refusal) -> Refusal:
        """Record that the tool was not run."""
        if span := self._start_span():
            span.set_attribute("error.type", "loopfuse.blocked")
            span.end()
        return refusal

    def __enter__(self) -> None:
        outside = context.get_current()
        self._span = self._start_span(outside)
        self._tokens = (
            current.set(self),
            scope.tool_depth.set(scope.tool_depth.get() + 1),
            scope.last_turn.get(),
            context.attach(trace.set_span_in_context(self._span, outside)) if self._span else None,
        )

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        run_token, depth_token, last_turn, span_token = self._tokens
        current.reset(run_token)
        scope.tool_depth.reset(depth_token)
        scope.last_turn.set(last_turn)  # A sub-agent's calls are not the caller's own.
        if span_token:
            context.detach(span_token)
        self._end(error)

    @contained
    def failed(self, error: BaseException) -> None:
        """Keep what is known of a failure, which the app may flatten into text."""
        if self._span:
            spans.describe_error(self._span, error)
        if self.session:
            names = tuple(base.__name__ for base in type(error).__mro__[:-2])
            with self._runtime.lock:
                failures = self.session.failures
                failures[self.call.id or self.call.name] = Failure(names, status_of(error))
                if len(failures) > _MAX_UNREAD_FAILURES:
                    del failures[next(iter(failures))]

    @contained
    def _end(self, error: BaseException | None) -> None:
        if error is not None and not (self.steers and self.steers(error)):
            self.failed(error)
        if self._span:
            self._span.end()

    def _key(self, call: ToolCall) -> int:
        return self._runtime.reader.call_key(call.name, call.arguments)

    def _caller(self) -> Session | None:
        """With no session named: the conversation whose latest reply asks for this tool."""
        outer, own = current.get(), placing.own_turn(self._runtime)
        if own and own.settle:
            own.settle()
        if own and own.reply and not own.judged and _asks_for(own.reply, self.call.name):
            return own.session
        turn = self._runtime.links.only(("call", self._key(self.call)))
        return turn.session if turn else outer.session if outer else None

    def _circuit_is_open(self) -> bool:
        _, open_until = self._runtime.breakers[self.call.name]
        is_open = time.monotonic() < open_until
        return is_open and self._runtime.enforces(self.session, self._frame.agent)

    def _precedes_person(self, session: Session) -> bool:
        """The app's own call at the start of a new request, and none that the model asked for."""
        reply = session.latest.reply if session.latest else None
        asked = self.call.id or not reply or _asks_for(reply, self.call.name)
        return not asked and runs.precedes_person(session, self._frame)

    def _take_block(self, session: Session) -> bool:
        calls = session.blocked_calls
        for index, blocked in enumerate(calls):
            same_id = not self.call.id or blocked.id == self.call.id
            if same_id and self._key(blocked) == self._key(self.call):
                session.blocked_calls = calls[:index] + calls[index + 1 :]
                return True
        return False

    @contained
    def _start_span(self, outside: context.Context | None = None) -> trace.Span:
        attributes = {
            spans.OPERATION: "execute_tool",
            "gen_ai.tool.name": self.call.name,
            **spans.identify(self.session),
        }
        if self.call.id:
            attributes["gen_ai.tool.call.id"] = self.call.id
        if self._frame.agent:
            attributes[spans.AGENT_NAME] = self._frame.agent
        name = f"execute_tool {self.call.name}"
        return self._runtime.tracer.start_span(name, outside, attributes=attributes)


def _asks_for(reply: Message, tool: str) -> bool:
    return tool in ([call.name for call in reply.calls] or reply.text)
