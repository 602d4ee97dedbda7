"""Patches that are made when their library is imported, and can all be undone."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry.instrumentation.utils import unwrap

from loopfuse.faults import contained


class Patches:
    def __init__(self) -> None:
        self.libraries: set[str] = set()
        """The top-level packages patched so far."""
        self.active = True
        self._undo: list[Callable[[], object]] = []

    def when_imported(self, module: str, patch: Callable[["Patches", ModuleType], None]) -> None:
        """Call `patch` now if the module is loaded, and otherwise when it is."""

        @contained
        def hook(loaded: ModuleType) -> None:
            if self.active:  # An import hook cannot be withdrawn.
                patch(self, loaded)
                self.libraries.add(module.partition(".")[0])

        wrapt.register_post_import_hook(hook, module)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` takes wrapt's (wrapped, instance, args, kwargs)."""

        def while_active(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            # Bound methods that the app or another patcher holds outlive the unwrapping.
            if self.active:
                return wrapper(wrapped, instance, args, kwargs)
            return wrapped(*args, **kwargs)

        ours = wrapt.wrap_function_wrapper(owner, name, while_active)
        self.on_undo(lambda: vars(owner).get(name) is ours and unwrap(owner, name))

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        self.active = False
        while self._undo:
            self._undo.pop()()
