"""Patches that are made when their library is imported, and can all be undone."""

import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry.instrumentation.utils import unwrap

from loopfuse.faults import contained


class _Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """wrapt's own refuses to be copied or pickled, as an app may do with `chain.invoke`."""

    # Without these, `copy` does as `pickle` does.
    __copy__ = __deepcopy__ = None  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if self._self_instance is None:
            return pkgutil.resolve_name, (f"{self.__module__}:{self.__qualname__}",)
        return getattr, (self._self_instance, self.__name__)


class _Function(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _Method


class Patches:
    def __init__(self) -> None:
        self.libraries: set[str] = set()
        """The top-level packages patched so far."""
        self.active = True
        self._undo: list[Callable[[], object]] = []
        """Also the wrappers' switch: wrapt passes a call straight through once it is empty."""

    def when_imported(self, module: str, patch: Callable[[Patches, ModuleType], None]) -> None:
        """Call `patch` now if the module is loaded, and otherwise when it is."""

        @contained
        def hook(loaded: ModuleType) -> None:
            if self.active:  # An import hook cannot be withdrawn.
                patch(self, loaded)
                self.libraries.add(module.partition(".")[0])

        wrapt.register_post_import_hook(hook, module)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` takes wrapt's (wrapped, instance, args, kwargs)."""
        # Bound methods that the app or another patcher holds outlive the unwrapping.
        switch = {"enabled": self._undo}
        ours = wrapt.wrap_object(owner, name, _Function, (wrapper,), switch)
        self.on_undo(lambda: vars(owner).get(name) is ours and unwrap(owner, name))

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        self.active = False
        while self._undo:
            self._undo.pop()()
