"""Carrying a `session()` block into thread pools, which unlike tasks copy no context."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from loopfuse import scope
from loopfuse.patching import Patches


def install(patches: Patches) -> None:
    patches.wrap(ThreadPoolExecutor, "submit", _submit)


def _submit(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    if (entry := scope.entry.get()) and args and not _has_own_interpreters(pool):
        args = partial(_within, entry, args[0]), *args[1:]
    return wrapped(*args, **kwargs)


def _has_own_interpreters(pool: ThreadPoolExecutor) -> bool:
    """Its jobs are pickled, as for another process, and a block cannot be."""
    module = sys.modules.get("concurrent.futures.interpreter")
    return isinstance(pool, getattr(module, "InterpreterPoolExecutor", ()))


def _within(entry: scope.Entry, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = scope.entry.set(entry)
    try:
        return work(*args, **kwargs)
    finally:
        scope.entry.reset(token)
