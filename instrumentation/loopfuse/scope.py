"""What the surrounding code says about a call: which session, agent and invocation it is in."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opentelemetry import trace

if TYPE_CHECKING:
    from loopfuse.gate import ModelCall
    from loopfuse.sessions.links import Turn
    from loopfuse.sessions.state import Session


@dataclass(slots=True, eq=False)
class Entry:
    """One way into the agent: a `session()` block, or a framework's root invocation."""

    name: str = ""
    """The id given to `session()`."""
    task_type: str = ""
    session: "Session | None" = None
    """Set at the first call inside it."""
    used: bool = False
    """Only an entry's first model call can bring a person's message."""
    outer: "Entry | None" = None
    left: bool = False
    pid: int = field(default_factory=os.getpid)


@dataclass(slots=True)
class Frame:
    """Where in a framework's run a call is made."""

    root: Entry | None = None
    """Shared by everything under one root invocation."""
    conversation: str = ""
    """The framework's own session id, such as LangGraph's `thread_id`."""
    agent: str = ""
    lane: str | None = None
    """Equal for calls that follow one another, and different for parallel work."""
    visit: str = ""
    """One run of one node. Calls in a lane continue each other only from visit to visit."""
    depth: int = 0
    """How many tools enclose the call."""
    task: str = ""
    """Set within one of several parallel tasks, each of which meets a stop on its own."""


NO_FRAME = Frame()

entry: ContextVar[Entry | None] = ContextVar("loopfuse.entry", default=None)
last_turn: ContextVar["Turn | None"] = ContextVar("loopfuse.last_turn", default=None)
"""This thread's or task's latest model call."""
open_call: ContextVar["ModelCall | None"] = ContextVar("loopfuse.open_call", default=None)
"""Set while a model call is being made, so that the layers below do not count it again."""
tool_depth: ContextVar[int] = ContextVar("loopfuse.tool_depth", default=0)

tool_names: set[str] = set()
"""Of `@loopfuse.tool` functions, whose calls are indexed so that any thread can place them."""

frame_sources: list[Callable[[], Frame | None]] = []
"""Each framework's adapter adds one, so that a bare client's call inside its run is placed."""


def frame() -> Frame:
    for source in frame_sources:
        if found := source():
            return found
    return NO_FRAME


def server_span() -> trace.SpanContext:
    """Of the current span if it serves a request. Otherwise both ids are 0."""
    span = trace.get_current_span()
    is_server = getattr(span, "kind", None) is trace.SpanKind.SERVER
    return span.get_span_context() if is_server else trace.INVALID_SPAN_CONTEXT
