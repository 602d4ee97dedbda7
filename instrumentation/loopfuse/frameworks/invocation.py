"""Where the running code is in a framework's work: under which root, and in which lane.

One context variable serves every framework, so an agent of one inside a tool of another is still
part of the outer run.
"""

from contextvars import ContextVar
from itertools import count
from typing import Self

from opentelemetry import context, trace

from loopfuse import naming, process, scope, spans, tool_gate
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.frameworks.blocks import Block
from loopfuse.scope import Entry, Frame
from loopfuse.sessions.state import Stop

AGENT, WORKFLOW = "invoke_agent", "invoke_workflow"
_NAME_ATTRIBUTES = {AGENT: spans.AGENT_NAME, WORKFLOW: "gen_ai.workflow.name"}

_current: ContextVar[Invocation | None] = ContextVar("loopfuse.invocation", default=None)
_lanes = count()


class Root:
    """An invocation that no other encloses: one run, and one span."""

    def __init__(self, operation: str, name: str, conversation: str = "") -> None:
        self.entry, self.conversation = Entry(), conversation
        self.ended = False
        self.paused = False
        """It waits for a person, and a later invocation will take the run up."""
        self._deferred: tuple[SessionStopped, Stop, int] | None = None
        self._block, self._tool = scope.entry.get(), tool_gate.current.get()
        self.span = self._start_span(operation, name) if operation else None

    @classmethod
    def part_of(cls, conversation: str) -> Self:
        """For work whose real root is out of sight, and has the span and the person."""
        root = cls("", "", conversation)
        root.entry.used = True
        return root

    def defer(self, error: SessionStopped) -> None:
        """Keep a stop that could not be raised where it happened."""
        if stop := self.entry.session and self.entry.session.stop:
            self._deferred = error, stop, _refusals(stop)

    def owed_stop(self) -> SessionStopped | None:
        """A deferred stop, if the run has come to its end with no later call to refuse."""
        if self._deferred is None:
            return None
        (error, stop, refusals), self._deferred = self._deferred, None
        return error if _refusals(stop) == refusals else None

    @contained
    def end(self, error: BaseException | None) -> None:
        self.ended, session = True, self.entry.session
        if session and session.stop:
            scope.last_turn.set(session.latest)  # So that starting over is seen for what it is.
        if not self.span:
            return
        try:
            self._report(self.span, error)
        finally:
            self.span.end()

    @contained
    def _start_span(self, operation: str, name: str) -> trace.Span:
        attributes = {spans.OPERATION: operation}
        if name:
            attributes[_NAME_ATTRIBUTES[operation]] = name
        tracer = process.runtime().tracer
        return tracer.start_span(f"{operation} {name}".rstrip(), attributes=attributes)

    def _report(self, span: trace.Span, error: BaseException | None) -> None:
        session = self.entry.session
        span.set_attributes(spans.identify(session))
        if (self.paused and error is None) or isinstance(error, GeneratorExit):
            return
        if error:
            spans.describe_error(span, error)
        # A `session()` block, or the agent whose tool this is, ends the run when it ends itself.
        if session and not self._block and not (self._tool and self._tool.session is session):
            naming.end_run(session, error, span=span)


class Invocation(Block):
    """One run of a chain, graph or agent. Code inside its `with` block is placed in it."""

    def __init__(self, root: Root, outer: Invocation | None, agent: str = "") -> None:
        self.root, self.agent = root, agent
        self.is_root = outer is None or outer.root is not root
        self.depth = scope.tool_depth.get()
        self.lane = str(next(_lanes))
        self.task = outer.place().task if outer else ""
        self._outside: context.Context | None = None

    def place(self) -> Frame:
        """Of the calling code, leaving tools aside."""
        root = self.root
        return Frame(root.entry, root.conversation, self.agent, self.lane, self.task)

    def __enter__(self) -> None:
        self._token = _current.set(self)
        self._span_token = None
        if self.is_root and self.root.span:
            outside = context.get_current()
            if outside is not self._outside:  # A graph is entered again for each of its steps.
                self._outside = outside
                self._inside = trace.set_span_in_context(self.root.span, outside)
            self._span_token = context.attach(self._inside)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        _current.reset(self._token)
        if self._span_token:
            context.detach(self._span_token)

    def end(self, error: BaseException | None) -> None:
        if self.is_root:
            owed = None if error else self.root.owed_stop()
            self.root.end(error or owed)
            if owed:
                raise owed


def current() -> Invocation | None:
    # A task that a node starts may outlive the run, and still have its context.
    invocation = _current.get()
    return invocation if invocation and not invocation.root.ended else None


def _frame() -> Frame:
    """So that any call inside a framework's run is placed in it, a bare client's too."""
    if (invocation := current()) is None:
        return scope.NO_FRAME
    here = invocation.place()
    if scope.tool_depth.get() > invocation.depth:
        here.lane = None  # A tool's own calls do not continue those of its caller.
    return here


scope.frame = _frame


def root_for(outer: Invocation | None, operation: str, name: str, conversation: str) -> Root:
    """The enclosing root, unless there is none or the app names another conversation.

    An agent in a tool always works for its caller: no person could lift a stop of its own.
    """
    in_tool = outer and scope.tool_depth.get() > outer.depth
    if outer and (in_tool or conversation in ("", outer.root.conversation)):
        return outer.root
    return Root(operation, name, conversation)


def _refusals(stop: Stop) -> int:
    return stop.refusals + len(stop.tasks_told)
