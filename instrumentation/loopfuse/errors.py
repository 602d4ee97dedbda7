"""The exception that ends a session."""

import sys
from functools import cache
from typing import Any

from loopfuse.partial import Partial
from loopfuse_core.verdict import Evidence

# Frameworks swallow, retry or wrap every exception but their own.
_LET_THROUGH = (("langgraph.errors", "GraphBubbleUp"), ("agents.exceptions", "AgentsException"))


class SessionStopped(RuntimeError):
    """Raised in place of a model call, once its session has been stopped."""

    def __init__(
        self,
        session_id: str,
        reason: str,
        decided_by: str,
        evidence: Evidence,
        partial: Partial | None = None,
    ) -> None:
        super().__init__(f"loopfuse stopped session {session_id!r} ({reason}): {evidence}")
        self.session_id = session_id
        self.reason = reason
        """A rule's name, or `operator`."""
        self.decided_by = decided_by
        """`processor`, `embedded` or `operator`."""
        self.evidence = evidence
        self.partial = partial
        """What the run had found so far. It holds content, so pickling leaves it out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SessionStopped, (self.session_id, self.reason, self.decided_by, self.evidence)


SessionStopped.__module__ = "loopfuse"


def stop_type() -> type[SessionStopped]:
    """SessionStopped, in the form that the loaded frameworks let through."""
    bases = (getattr(sys.modules.get(module), name, None) for module, name in _LET_THROUGH)
    return _with_bases(tuple(filter(None, bases)))


@cache
def _with_bases(bases: tuple[type, ...]) -> type[SessionStopped]:
    if not bases:
        return SessionStopped
    return type("SessionStopped", (SessionStopped, *bases), {"__module__": "loopfuse"})
