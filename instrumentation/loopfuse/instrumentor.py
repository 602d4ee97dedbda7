"""The entry point that `opentelemetry-instrument` loads."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from loopfuse import langchain, openai, openai_agents, pools, process
from loopfuse.patching import Patches
from loopfuse.sessions import baggage


class LoopfuseInstrumentor(BaseInstrumentor):
    """`instrument()` takes `tracer_provider` and `meter_provider`, as other instrumentors do."""

    _patches: Patches

    def instrumentation_dependencies(self) -> Collection[str]:
        # Each library is optional, and naming one here would refuse apps that use only the other.
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        self._patches = Patches()
        process.configure(
            process.Setup(
                tracer_provider=kwargs.get("tracer_provider"),
                meter_provider=kwargs.get("meter_provider"),
                patched=self._patches.libraries,
                connect=True,
            )
        )
        for part in (baggage, pools, openai, langchain, openai_agents):
            part.install(self._patches)

    def _uninstrument(self, **kwargs: Any) -> None:
        self._patches.undo()
        process.configure(process.Setup())
