"""Chat models and plain LLMs of any provider.

The gate stands at the methods that a provider writes, below LangChain's callbacks, so that those
see a stop as the model's error, and never see a nudge.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

from langchain_core.globals import get_llm_cache
from langchain_core.messages import HumanMessage
from opentelemetry.util.types import AttributeValue

from loopfuse import gate, scope
from loopfuse.faults import contained
from loopfuse.frameworks import sending
from loopfuse.frameworks.sending import Admit, Send, Sending
from loopfuse.langchain import chains, messages, streams
from loopfuse.openai.api import continuing, text
from loopfuse.request import CHAT, Request
from loopfuse.scope import Frame

_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""Where the GenAI conventions' name is not LangChain's."""
_SETTINGS = {
    "ls_temperature": "gen_ai.request.temperature",
    "ls_max_tokens": "gen_ai.request.max_tokens",
}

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
    if (outer := sending.open_sending.get()) and not cached:
        outer.from_cache = False  # It has come as far as a provider.
    if scope.open_call.get() or not plain.args:
        return None
    if not (call := gate.admit(_request(model, plain.args, plain.keywords))):
        return None
    chains.carry(call.turn)
    noted = _with_note(plain, call.note) if call.note else None
    return Sending(call, plain, noted, from_cache=cached)


def _request(model: Any, args: Any, kwargs: dict[str, Any]) -> Request:
    history = [args[0]] if isinstance(args[0], str) else args[0]
    options = dict(kwargs)
    manager = args[2] if len(args) > 2 else options.pop("run_manager", None)
    metadata = getattr(manager, "metadata", None) or {}
    about = metadata if "ls_provider" in metadata else model._get_ls_params(**options)
    attributes: dict[str, AttributeValue] = {}
    for key, name in _SETTINGS.items():
        if about.get(key) is not None:
            attributes[name] = about[key]
    provider, url = text(about.get("ls_provider")), _url(vars(model))
    if url:
        attributes |= _address(url)
    request = Request(
        "text_completion" if about.get("ls_model_type") == "llm" else CHAT,
        _PROVIDERS.get(provider, provider),
        text(about.get("ls_model_name")),
        partial(messages.newest_first, history),
        len(history),
        attributes,
        rest=options,
        frame=_frame(metadata),
        api_url=url,
    )
    return continuing(request, options)


def _url(settings: dict[str, Any]) -> str:
    """Where the model is served, which may have come from the environment by way of its client."""
    client = settings.get("root_async_client") or settings.get("root_client")
    return str(getattr(client, "base_url", None) or text(settings.get("base_url")))


@lru_cache(maxsize=256)
def _address(url: str) -> dict[str, AttributeValue]:
    parts = urlsplit(url)
    if not parts.hostname:
        return {}
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"server.address": parts.hostname, "server.port": port}


def _frame(metadata: dict[str, Any]) -> Frame:
    """A node may hand its config to a thread of its own, which has none of our context."""
    frame = scope.frame()
    if frame is scope.NO_FRAME and "langgraph_node" in metadata and "thread_id" in metadata:
        return Frame(conversation=str(metadata["thread_id"]), lane="")
    return frame


@contained
def _with_note(plain: partial[Any], note: str) -> Send | None:
    history, *rest = plain.args
    if not history or isinstance(history[0], str):
        return None  # A plain LLM would go on from the note, and not from the app's prompt.
    return partial(plain.func, [*history, HumanMessage(note)], *rest, **plain.keywords)
