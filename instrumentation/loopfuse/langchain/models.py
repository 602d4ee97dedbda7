"""Chat models and plain LLMs of any provider.

The gate stands at the methods that a provider writes, below LangChain's callbacks, so that those
see a stop as the model's error, and never see a nudge.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.globals import get_llm_cache
from langchain_core.messages import HumanMessage

from loopfuse import gate, scope
from loopfuse.faults import contained
from loopfuse.frameworks import sending
from loopfuse.frameworks.sending import Admit, Send, Sending
from loopfuse.langchain import chains, messages, streams
from loopfuse.langchain.requests import read_request

Wrapped = Callable[..., Any]


def generate(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.result(*_ways(wrapped, model, args, kwargs), messages.read_result)


def generate_async(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.result_async(*_ways(wrapped, model, args, kwargs), messages.read_result)


def stream(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.stream(*_ways(wrapped, model, args, kwargs), streams.Chunks())


def stream_async(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.stream_async(*_ways(wrapped, model, args, kwargs), streams.Chunks())


def events(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.stream(*_ways(wrapped, model, args, kwargs), streams.Events())


def events_async(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    return sending.stream_async(*_ways(wrapped, model, args, kwargs), streams.Events())


def generate_with_cache(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    """The gate moves above a cache, since a loop that is served from there would never end."""
    if not _has_cache(model):
        return wrapped(*args, **kwargs)
    return sending.result(*_ways(wrapped, model, args, kwargs, cached=True), messages.read_result)


def generate_with_cache_async(wrapped: Wrapped, model: Any, args: Any, kwargs: Any) -> Any:
    if not _has_cache(model):
        return wrapped(*args, **kwargs)
    ways = _ways(wrapped, model, args, kwargs, cached=True)
    return sending.result_async(*ways, messages.read_result)


@contained
def _has_cache(model: Any) -> bool:
    return model.cache is not False and (model.cache is not None or get_llm_cache() is not None)


def _ways(
    wrapped: Wrapped, model: Any, args: Any, kwargs: Any, *, cached: bool = False
) -> tuple[Admit, Send]:
    plain = partial(wrapped, *args, **kwargs)
    return partial(_admit, plain, model, cached), plain


@contained
def _admit(plain: partial[Any], model: Any, cached: bool) -> Sending | None:
    if (outer := sending.open_sending()) and not cached:
        outer.from_cache = False  # It has come as far as a provider.
    if scope.open_call.get() or not plain.args:
        return None
    call = gate.admit(read_request(model, plain.args, plain.keywords))
    chains.carry(call.turn)
    admitted = Sending(call, plain, _with_note(plain, call.note) if call.note else None)
    admitted.from_cache = cached
    return admitted


@contained
def _with_note(plain: partial[Any], note: str) -> Send | None:
    history, *rest = plain.args
    if not history or isinstance(history[0], str):
        return None  # A plain LLM would go on from the note, and not from the app's prompt.
    return partial(plain.func, [*history, HumanMessage(note)], *rest, **plain.keywords)
