"""LangChain and LangGraph.

There is no callback handler: one would be called for every runnable and token, cannot change what
is sent or answer for a tool, and cannot make a span current. A few methods are wrapped instead.
"""

from functools import partial
from types import ModuleType
from typing import Any

from loopfuse.frameworks import wiring
from loopfuse.frameworks.wiring import Overrides, Wrapper
from loopfuse.patching import Patches

_chains = partial(wiring.lazy, "loopfuse.langchain.chains")
_graphs = partial(wiring.lazy, "loopfuse.langchain.graphs")
_models = partial(wiring.lazy, "loopfuse.langchain.models")
_tools = partial(wiring.lazy, "loopfuse.langchain.tools")

_WAYS_TO_RUN = frozenset({"invoke", "ainvoke", "stream", "astream"})
_CHAINS = {
    "langchain_core.runnables.base": ("RunnableSequence", "RunnableParallel", "RunnableLambda"),
    "langchain_core.runnables.branch": ("RunnableBranch",),
    "langchain_core.runnables.fallbacks": ("RunnableWithFallbacks",),
    "langchain_core.runnables.retry": ("RunnableRetry",),
    "langchain_classic.chains.base": ("Chain",),
    "langchain_classic.agents.agent": ("AgentExecutor",),
}


def install(patches: Patches) -> None:
    patches.when_imported("langchain_core.language_models.chat_models", _patch_chat_models)
    patches.when_imported("langchain_core.language_models.llms", _patch_llms)
    patches.when_imported("langchain_core.tools.base", _patch_tools)
    patches.when_imported("langgraph.pregel", _patch_graphs)
    for module in _CHAINS:
        patches.when_imported(module, _patch_chains)


def _patch_chat_models(patches: Patches, module: ModuleType) -> None:
    base = module.BaseChatModel
    native = {
        "_stream_chat_model_events": _models("events"),
        "_astream_chat_model_events": _models("events_async"),
    }
    providers = Overrides(patches, base, _provider_methods() | native)
    for name, wrapper in {
        "_convert_input": None,
        "_generate_with_cache": _models("generate_with_cache"),
        "_agenerate_with_cache": _models("generate_with_cache_async"),
    }.items():
        patches.wrap(base, name, partial(_meeting_provider, providers, wrapper))
    patches.wrap(base, "agenerate", _chains("carry_async"))


def _patch_llms(patches: Patches, module: ModuleType) -> None:
    providers = Overrides(patches, module.BaseLLM, _provider_methods())
    for name in ("_convert_input", "generate", "agenerate"):
        patches.wrap(module.BaseLLM, name, partial(_meeting_provider, providers, None))


def _patch_tools(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.BaseTool, "run", _tools("run"))
    patches.wrap(module.BaseTool, "arun", _tools("run_async"))
    for name in ("_handle_tool_error", "_handle_validation_error"):
        patches.wrap(module, name, _tools("handled_error"))


def _patch_graphs(patches: Patches, module: ModuleType) -> None:
    from langgraph.errors import GraphInterrupt

    for method in _WAYS_TO_RUN:  # Every other goes through these.
        patches.wrap(module.Pregel, method, _graphs(method))
    patches.wrap(GraphInterrupt, "__init__", _graphs("interrupted"))


def _patch_chains(patches: Patches, module: ModuleType) -> None:
    for owner in (getattr(module, name) for name in _CHAINS[module.__name__]):
        for method in vars(owner).keys() & _WAYS_TO_RUN:
            patches.wrap(owner, method, _chains(method))


def _provider_methods() -> dict[str, Wrapper]:
    return {
        "_generate": _models("generate"),
        "_agenerate": _models("generate_async"),
        "_stream": _models("stream"),
        "_astream": _models("stream_async"),
    }


def _meeting_provider(
    providers: Overrides, wrapper: Wrapper | None, wrapped: Any, model: Any, args: Any, kwargs: Any
) -> Any:
    if type(model) is not providers.latest:
        providers.wrap(type(model))
    return wrapper(wrapped, model, args, kwargs) if wrapper else wrapped(*args, **kwargs)
