"""The fuse for LLM agents. `opentelemetry-instrument` is all it needs; these names add to it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopfuse.any_client import chat as chat
    from loopfuse.errors import SessionStopped as SessionStopped
    from loopfuse.hooks import Notice as Notice
    from loopfuse.hooks import on_verdict as on_verdict
    from loopfuse.instrumentor import LoopfuseInstrumentor as LoopfuseInstrumentor
    from loopfuse.naming import progress as progress
    from loopfuse.naming import session as session
    from loopfuse.partial import Partial as Partial
    from loopfuse.tools import idempotency_key as idempotency_key
    from loopfuse.tools import tool as tool
    from loopfuse.waiting import waiting_on as waiting_on

# Every instrumented process imports this package at start-up, so its parts load on first use.
_HOMES = {
    "LoopfuseInstrumentor": "instrumentor",
    "Notice": "hooks",
    "Partial": "partial",
    "SessionStopped": "errors",
    "chat": "any_client",
    "idempotency_key": "tools",
    "on_verdict": "hooks",
    "progress": "naming",
    "session": "naming",
    "tool": "tools",
    "waiting_on": "waiting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found
