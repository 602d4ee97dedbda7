"""Patches whose code is loaded, or whose target is found, only when the app first needs it."""

import importlib
import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from weakref import WeakSet

from loopfuse.faults import contained
from loopfuse.patching import Patches

Wrapper = Callable[[Callable[..., Any], Any, Any, Any], Any]
"""Takes wrapt's (wrapped, instance, args, kwargs)."""


def lazy(module: str, name: str) -> Wrapper:
    """An app that imports a framework and calls no model does not pay for the Engine."""

    @cache
    @contained
    def load() -> Any:
        return getattr(importlib.import_module(module), name)

    def wrapper(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        loaded = load()
        return loaded(wrapped, instance, args, kwargs) if loaded else wrapped(*args, **kwargs)

    return wrapper


class Overrides:
    """Wraps the methods that each provider's class writes for itself, as the classes turn up."""

    def __init__(self, patches: Patches, base: type, wrappers: Mapping[str, Wrapper]) -> None:
        self._patches, self._base, self._wrappers = patches, base, wrappers
        self._seen: WeakSet[type] = WeakSet()
        self._wrapped: set[tuple[type, str]] = set()
        self._lock = threading.Lock()
        self.latest: type | None = None
        """One that is wrapped already: a quick check for the next call, which is likely its."""

    @contained
    def wrap(self, provider: type) -> None:
        if provider in self._seen:
            self.latest = provider
            return
        with self._lock:
            for name, wrapper in self._wrappers.items():
                owner = next((each for each in provider.__mro__ if name in vars(each)), self._base)
                # The base's own are left alone: frameworks compare with them to see what is there.
                if owner is not self._base and (owner, name) not in self._wrapped:
                    self._wrapped.add((owner, name))
                    self._patches.wrap(owner, name, wrapper)
            self._seen.add(provider)

    @contained
    def wrap_all(self) -> None:
        pending: list[type] = self._base.__subclasses__()
        while pending:
            self.wrap(provider := pending.pop())
            pending += provider.__subclasses__()


def argument(args: Any, kwargs: Any, position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)
