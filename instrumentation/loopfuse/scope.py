"""What the surrounding code says about a call: which session, agent and invocation it is in."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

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
    session: Session | None = None
    """Set at the first call inside it."""
    used: bool = False
    """Only an entry's first model call can bring a person's message."""
    outer: Entry | None = None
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
    task: str = ""
    """Set within one of several parallel tasks, each of which meets a stop on its own."""
    visit: str = ""
    """One run of one node. Calls in a lane continue each other only from visit to visit."""


NO_FRAME = Frame()

entry: ContextVar[Entry | None] = ContextVar("loopfuse.entry", default=None)
last_turn: ContextVar[Turn | None] = ContextVar("loopfuse.last_turn", default=None)
"""This thread's or task's latest model call."""
open_call: ContextVar[ModelCall | None] = ContextVar("loopfuse.open_call", default=None)
"""Set while a model call is being made, so that the layers below do not count it again."""
tool_depth: ContextVar[int] = ContextVar("loopfuse.tool_depth", default=0)

tool_names: set[str] = set()
"""Of `@loopfuse.tool` functions, whose calls are indexed so that any thread can place them."""

frame: Callable[[], Frame] = lambda: NO_FRAME  # noqa: E731
"""Of the calling code. `frameworks.invocation` puts its own here, once a framework has run."""
