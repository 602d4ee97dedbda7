"""Reading a call of a LangChain model: whose it is, where it goes, and what it asks."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from opentelemetry.util.types import AttributeValue

from loopfuse import scope
from loopfuse.langchain import messages
from loopfuse.openai.api import continuing, text
from loopfuse.openai.servers import base_url_of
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
_ABOUT_KEYS = ("ls_model_type", "ls_provider", "ls_model_name", *_SETTINGS)


class _Target(Struct, frozen=True):
    """What is the same in each call of one model."""

    read_from: tuple[Any, ...]
    operation: str
    provider: str
    model: str
    attributes: dict[str, AttributeValue]
    url: str


_latest = _Target((), "", "", "", {}, "")


def read_request(model: Any, args: Any, kwargs: dict[str, Any]) -> Request:
    global _latest
    history = [args[0]] if isinstance(args[0], str) else args[0]
    options = dict(kwargs)
    manager = args[2] if len(args) > 2 else options.pop("run_manager", None)
    metadata = getattr(manager, "metadata", None) or {}
    about = metadata if "ls_provider" in metadata else model._get_ls_params(**options)
    facts, target = (_base_url(model.__dict__), *map(about.get, _ABOUT_KEYS)), _latest
    if facts != target.read_from:
        target = _latest = _target_of(facts)
    request = Request(
        target.operation,
        target.provider,
        target.model,
        partial(messages.newest_first, history),
        len(history),
        target.attributes,
        rest=options,
        frame=_frame(metadata),
        api_url=target.url,
    )
    return continuing(request, options)


def _base_url(settings: dict[str, Any]) -> object:
    """Where the model is served, which may have come from the environment by way of its client."""
    client = settings.get("root_async_client") or settings.get("root_client")
    return (client and base_url_of(client)) or text(settings.get("base_url"))


def _target_of(facts: tuple[Any, ...]) -> _Target:
    url, kind, provider, model, *settings = facts
    attributes = dict(zip(_SETTINGS.values(), settings, strict=True))
    address = urlsplit(str(url))
    attributes |= {"server.address": address.hostname, "server.port": address.port}
    return _Target(
        facts,
        "text_completion" if kind == "llm" else CHAT,
        _PROVIDERS.get(text(provider), text(provider)),
        text(model),
        {name: value for name, value in attributes.items() if value is not None},
        str(url),
    )


def _frame(metadata: dict[str, Any]) -> Frame:
    """A node may hand its config to a thread of its own, which has none of our context."""
    frame = scope.frame()
    if frame is scope.NO_FRAME and "langgraph_node" in metadata and "thread_id" in metadata:
        return Frame(conversation=str(metadata["thread_id"]), lane="")
    return frame
