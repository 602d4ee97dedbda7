"""The OpenAI Agents SDK. Its own tracing is not used, since apps turn that off."""

from functools import partial
from types import ModuleType
from typing import Any

from loopfuse.frameworks import wiring
from loopfuse.frameworks.wiring import Overrides
from loopfuse.patching import Patches

_models = partial(wiring.lazy, "loopfuse.openai_agents.models")
_runs = partial(wiring.lazy, "loopfuse.openai_agents.runs")
_tools = partial(wiring.lazy, "loopfuse.openai_agents.tools")


def install(patches: Patches) -> None:
    patches.when_imported("agents.run", _patch_runner)
    patches.when_imported("agents.run_internal.run_loop", _patch_turns)
    patches.when_imported("agents.run_internal.tool_execution", _patch_tools)


def _patch_runner(patches: Patches, module: ModuleType) -> None:
    for name in ("run", "run_sync", "run_streamed"):
        patches.wrap(module.AgentRunner, name, _runs(name))


def _patch_turns(patches: Patches, module: ModuleType) -> None:
    from agents.models.interface import Model

    methods = {name: _models(name) for name in ("get_response", "stream_response")}
    providers = Overrides(patches, Model, methods)
    begin_turn = _runs("begin_turn")

    def meeting_providers(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        providers.wrap_all()  # The agent's model may only pass the call on to another.
        return begin_turn(wrapped, None, args, kwargs)

    patches.wrap(module, "get_model", meeting_providers)


def _patch_tools(patches: Patches, module: ModuleType) -> None:
    from agents import tool

    newer = "_invoke_function_tool_with_metadata"
    name = newer if hasattr(module, newer) else "invoke_function_tool"
    patches.wrap(module, name, _tools("invoke"))
    patches.wrap(tool, "maybe_invoke_function_tool_failure_error_function", _tools("failed"))
