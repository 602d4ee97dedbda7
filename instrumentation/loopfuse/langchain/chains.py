"""Chains: the outermost is a root, and each hands its last model call back to its caller."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from loopfuse import scope
from loopfuse.faults import contained
from loopfuse.frameworks import blocks, invocation
from loopfuse.frameworks.blocks import Block
from loopfuse.frameworks.invocation import AGENT, WORKFLOW, Invocation, Root
from loopfuse.frameworks.wiring import argument
from loopfuse.sessions.links import Turn

_carrier: ContextVar[_Carrier | None] = ContextVar("loopfuse.carrier", default=None)

Wrapped = Callable[..., Any]


class _Carrier(Block):
    """LangChain runs each step in a copy of the context, where `scope.last_turn` would be lost.

    A loop that the app writes around a chain needs it, as one around a bare client does.
    """

    def __init__(self, inner: Invocation | None = None) -> None:
        self._inner = inner or Block()
        self.place = _place(inner)
        self.turn: Turn | None = None

    def __enter__(self) -> None:
        self._inner.__enter__()
        self._token = _carrier.set(self)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        _carrier.reset(self._token)
        self._inner.__exit__(kind, error, traceback)
        if self.turn:
            carry(self.turn)
            self.turn = None

    def end(self, error: BaseException | None) -> None:
        self._inner.end(error)


@contained
def carry(turn: Turn) -> None:
    if turn.session.stop:
        return
    scope.last_turn.set(turn)
    # The calls of a graph or a tool inside the chain are not the chain's own.
    if (carrier := _carrier.get()) and carrier.place == _place():
        carrier.turn = turn


def carry_async(wrapped: Wrapped, _: Any, args: Any, kwargs: Any) -> Any:
    return blocks.call_async(_Carrier, partial(wrapped, *args, **kwargs))


def invoke(wrapped: Wrapped, chain: Any, args: Any, kwargs: Any) -> Any:
    return blocks.call(partial(_begin, chain, args, kwargs), partial(wrapped, *args, **kwargs))


def ainvoke(wrapped: Wrapped, chain: Any, args: Any, kwargs: Any) -> Any:
    begin = partial(_begin, chain, args, kwargs)
    return blocks.call_async(begin, partial(wrapped, *args, **kwargs))


def stream(wrapped: Wrapped, chain: Any, args: Any, kwargs: Any) -> Any:
    return blocks.stream(partial(_begin, chain, args, kwargs), wrapped(*args, **kwargs))


def astream(wrapped: Wrapped, chain: Any, args: Any, kwargs: Any) -> Any:
    return blocks.stream_async(partial(_begin, chain, args, kwargs), wrapped(*args, **kwargs))


def root_of(runnable: Any, config: Any, operation: str, name: str) -> Root:
    """The root for a chain or graph that is starting with this config."""
    configurable = {**_bound(runnable), **config, **(config.get("configurable") or {})}
    thread = configurable.get("thread_id")
    conversation, outer = "" if thread is None else str(thread), invocation.current()
    if outer is None and "__pregel_task_id" in configurable:
        # A node has handed its config to a thread of its own. No person started this.
        return Root.part_of(conversation)
    return invocation.root_for(outer, operation, config.get("run_name") or name, conversation)


def _bound(runnable: Any) -> dict[str, Any]:
    config = vars(runnable).get("config") or {}
    return {**config, **(config.get("configurable") or {})}


@contained
def _begin(chain: Any, args: Any, kwargs: Any) -> Block:
    if invocation.current() or scope.open_call.get() or _is_one_model(chain):
        return _Carrier()
    is_agent = "agent" in vars(chain)
    config = argument(args, kwargs, 1, "config") or {}
    name = getattr(chain, "name", None) or type(chain).__name__
    root = root_of(chain, config, AGENT if is_agent else WORKFLOW, name)
    return _Carrier(Invocation(root, None, name if is_agent else ""))


def _is_one_model(runnable: Any) -> bool:
    """A model with retries, fallbacks or a parser still takes messages: the app has the loop."""
    fields = vars(runnable)
    inner = fields.get("bound") or fields.get("runnable")
    if inner is None and "last" in fields and not fields["middle"]:
        inner = fields["first"]
    return hasattr(runnable, "generate_prompt") if inner is None else _is_one_model(inner)


@contained
def _place(entering: Invocation | None = None) -> tuple[Invocation | None, int]:
    return entering or invocation.current(), scope.tool_depth.get()
