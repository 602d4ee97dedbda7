"""LangGraph: which root, agent and lane a node's calls belong to.

Nodes that follow one another share their graph's lane, and so does a sub-graph that such a node
runs. Of the tasks in one step only one keeps it: the others are parallel work, each with its own.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from loopfuse import scope, tool_gate
from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.frameworks import blocks, invocation
from loopfuse.frameworks.invocation import AGENT, WORKFLOW, Invocation, Root
from loopfuse.frameworks.wiring import argument
from loopfuse.langchain.chains import root_of
from loopfuse.scope import Frame

_UNNAMED = "LangGraph"
_MODEL_NODES = frozenset({"model", "agent"})
_AGENT_NODES = _MODEL_NODES | {"tools", "generate_structured_response"}
"""The parts of a prebuilt agent, which go by the agent's name."""

Wrapped = Callable[..., Any]


class _GraphRun(Invocation):
    def __init__(self, root: Root, outer: Invocation | None, name: str, awaited: object) -> None:
        super().__init__(root, outer, name)
        self.awaited = awaited
        """The graph, from the start of its `invoke` until that asks for its stream."""
        self._visit_in_lane: dict[int, str] = {}
        """By step."""
        self._run_in_lane: dict[str, str] = {}
        """By visit: the first sub-graph that it ran. Any more may be a batch."""
        if self.is_root or outer is None:
            return
        tool = tool_gate.current.get()
        if tool and self.depth > outer.depth:
            self.agent = name or tool.call.name
            return
        node = outer.place()
        self.agent = name or node.agent
        if isinstance(outer, _GraphRun) and node.lane and outer._lends_lane(node.visit, self.lane):
            self.lane = node.lane

    def place(self) -> Frame:
        config = var_child_runnable_config.get()
        task: Mapping[str, Any] = config.get("metadata") or {} if config else {}
        node, visit = task.get("langgraph_node"), task.get("langgraph_checkpoint_ns", "")
        # Middleware is `Name.hook`.
        agent = node if node and node not in _AGENT_NODES and "." not in node else self.agent
        here = Frame(self.root.entry, self.root.conversation, agent, self.lane, self.task, visit)
        if not self._keeps_lane(task, visit):
            here.lane, here.task = f"{self.lane} {visit}", visit
        return here

    def end(self, error: BaseException | None) -> None:
        if self.is_root and steers(error):
            self.root.paused, error = True, None
        super().end(error)

    def _keeps_lane(self, task: Mapping[str, Any], visit: str) -> bool:
        path = task.get("langgraph_path")
        if path and path[0] == "__pregel_push" and path[1] != 0:
            return False  # A first Send may be the only one, which is a handoff.
        return self._visit_in_lane.setdefault(task.get("langgraph_step", 0), visit) == visit

    def _lends_lane(self, visit: str, borrower: str) -> bool:
        return self._run_in_lane.setdefault(visit, borrower) == borrower


def steers(error: BaseException | None) -> bool:
    """Interrupts, drains and handoffs to a parent graph are exceptions too, but not failures."""
    signal = getattr(sys.modules.get("langgraph.errors"), "GraphBubbleUp", ())
    return isinstance(error, signal) and not isinstance(error, SessionStopped)


def invoke(wrapped: Wrapped, graph: Any, args: Any, kwargs: Any) -> Any:
    """It only reads its own stream, whose block need then not be entered for every step."""
    begin = partial(_begin, graph, args, kwargs, awaits_stream=True)
    return blocks.call(begin, partial(wrapped, *args, **kwargs))


def ainvoke(wrapped: Wrapped, graph: Any, args: Any, kwargs: Any) -> Any:
    begin = partial(_begin, graph, args, kwargs, awaits_stream=True)
    return blocks.call_async(begin, partial(wrapped, *args, **kwargs))


def stream(wrapped: Wrapped, graph: Any, args: Any, kwargs: Any) -> Any:
    if _has_begun(graph):
        return wrapped(*args, **kwargs)
    return blocks.stream(partial(_begin, graph, args, kwargs), wrapped(*args, **kwargs))


def astream(wrapped: Wrapped, graph: Any, args: Any, kwargs: Any) -> Any:
    if _has_begun(graph):
        return wrapped(*args, **kwargs)
    return blocks.stream_async(partial(_begin, graph, args, kwargs), wrapped(*args, **kwargs))


def interrupted(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """The outermost graph swallows an interrupt, and in most stream modes gives no sign of it."""
    if run := invocation.current():
        run.root.paused = True
    return wrapped(*args, **kwargs)


@contained
def _has_begun(graph: Any) -> bool:
    """Whether this is the stream that an `invoke` reads. A node may stream the same graph."""
    run = invocation.current()
    if not (isinstance(run, _GraphRun) and run.awaited is graph):
        return False
    run.awaited = None
    return True


@contained
def _begin(graph: Any, args: Any, kwargs: Any, *, awaits_stream: bool = False) -> Invocation | None:
    if scope.open_call.get():
        return None
    name = "" if graph.name == _UNNAMED else graph.name or ""
    operation = WORKFLOW if _MODEL_NODES.isdisjoint(graph.nodes) else AGENT
    root = root_of(graph, argument(args, kwargs, 1, "config") or {}, operation, name)
    return _GraphRun(root, invocation.current(), name, graph if awaits_stream else None)
