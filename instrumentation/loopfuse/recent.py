"""The bounded table behind everything that a process remembers."""

from collections import OrderedDict
from collections.abc import Callable

IDLE_S = 24 * 3600
"""As long as the rolling spend cap looks back."""
_SWEEP_S = 60


class Recent[K, V]:
    """Drops what was put longest ago, once there are too many or it has lain idle for a day."""

    __slots__ = ("_items", "_limit", "_on_drop", "_sweep_at")

    def __init__(self, limit: int, on_drop: Callable[[K, V], object] | None = None) -> None:
        self._items: OrderedDict[K, tuple[V, float]] = OrderedDict()
        self._limit = limit
        self._on_drop = on_drop
        self._sweep_at = 0.0

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: K) -> bool:
        return key in self._items

    def get(self, key: K) -> V | None:
        item = self._items.get(key)
        return item[0] if item else None

    def put(self, key: K, value: V, now: float) -> None:
        items = self._items
        items[key] = value, now
        items.move_to_end(key)
        if len(items) > self._limit or now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_S
            while len(items) > self._limit or items[next(iter(items))][1] < now - IDLE_S:
                self.drop(next(iter(items)))

    def pop(self, key: K) -> None:
        """Remove an item that lives on elsewhere."""
        self._items.pop(key, None)

    def drop(self, key: K) -> None:
        item = self._items.pop(key, None)
        if item and self._on_drop:
            self._on_drop(key, item[0])
