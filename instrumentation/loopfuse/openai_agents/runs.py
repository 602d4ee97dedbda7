"""A run of the SDK's Runner: its root, its conversation, and whose turn it is."""

from asyncio import CancelledError, Task
from collections.abc import Callable
from functools import partial
from typing import Any

from agents import get_current_trace

from loopfuse import scope
from loopfuse.faults import contained
from loopfuse.frameworks import blocks, invocation
from loopfuse.frameworks.invocation import AGENT, Invocation, Root
from loopfuse.frameworks.wiring import argument
from loopfuse.openai.api import text
from loopfuse.scope import Frame
from loopfuse_core.message import field

Wrapped = Callable[..., Any]


class _AgentRun(Invocation):
    """A handoff changes the agent and keeps the lane, even if a filter cuts the history."""

    def __init__(self, root: Root, outer: Invocation | None, agent: str) -> None:
        super().__init__(root, outer, agent)
        self.turns = 0

    def place(self) -> Frame:
        here = super().place()
        here.visit = f"{self.lane} {self.turns}"
        return here


def run(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    async def work() -> Any:
        result = await wrapped(*args, **kwargs)
        _note_pause(result)
        return result

    return blocks.call_async(partial(_begin, args, kwargs), work)


def run_sync(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """It calls `run` in a task, from which the caller's thread would learn nothing of a stop."""
    return blocks.call(partial(_begin, args, kwargs), partial(wrapped, *args, **kwargs))


def run_streamed(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """It returns at once, and its work goes on in a task that has our context."""
    if not (agent_run := _begin(args, kwargs)):
        return wrapped(*args, **kwargs)
    try:
        with agent_run:
            result = wrapped(*args, **kwargs)
    except BaseException as error:
        agent_run.end(error)
        raise
    _end_with_task(agent_run, result)
    return result


def begin_turn(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    """The Runner looks up the agent's model before each turn."""
    _note_turn(argument(args, kwargs, 0, "agent"))
    return wrapped(*args, **kwargs)


@contained
def _note_turn(agent: Any) -> None:
    if isinstance(agent_run := invocation.current(), _AgentRun):
        agent_run.agent = text(agent.name)
        agent_run.turns += 1


@contained
def _begin(args: Any, kwargs: Any) -> _AgentRun | None:
    if scope.open_call.get():
        return None
    name, outer = text(argument(args, kwargs, 0, "starting_agent").name), invocation.current()
    return _AgentRun(invocation.root_for(outer, AGENT, name, _conversation(kwargs)), outer, name)


def _conversation(options: Any) -> str:
    return (
        text(options.get("conversation_id"))
        or text(field(options.get("session"), "session_id"))
        or text(field(options.get("run_config"), "group_id"))
        or text(field(get_current_trace(), "group_id"))
    )


@contained
def _note_pause(result: Any, agent_run: Invocation | None = None) -> None:
    agent_run = agent_run or invocation.current()
    if agent_run and field(result, "interruptions"):
        agent_run.root.paused = True


@contained
def _end_with_task(agent_run: _AgentRun, result: Any) -> None:
    @contained
    def end(task: Task[Any]) -> None:
        _note_pause(result, agent_run)
        agent_run.end(CancelledError() if task.cancelled() else task.exception())

    result.run_loop_task.add_done_callback(end)
