"""Carrying a `session()` block into thread pools, which unlike tasks copy no context."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from loopfuse import scope
from loopfuse.patching import Patches


def install(patches: Patches) -> None:
    patches.wrap(ThreadPoolExecutor, "submit", _submit)


def _submit(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if (entry := scope.entry.get()) and args:
        args = partial(_within, entry, args[0]), *args[1:]
    return wrapped(*args, **kwargs)


def _within(entry: scope.Entry, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = scope.entry.set(entry)
    try:
        return work(*args, **kwargs)
    finally:
        scope.entry.reset(token)
