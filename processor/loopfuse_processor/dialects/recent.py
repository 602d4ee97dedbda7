"""The one bound on what the readers remember."""

from collections import OrderedDict
from collections.abc import Callable


class Recent[K, V]:
    """A mapping that makes missing values, and forgets those longest unused past its limit."""

    def __init__(self, limit: int, make: Callable[[], V]) -> None:
        self._limit, self._make = limit, make
        self._items: OrderedDict[K, V] = OrderedDict()

    def __getitem__(self, key: K) -> V:
        self.touch(key)
        return self._items[key]

    def touch(self, key: K) -> None:
        if key in self._items:
            self._items.move_to_end(key)
        else:
            self._items[key] = self._make()
            if len(self._items) > self._limit:
                self._items.popitem(last=False)

    def peek(self, key: K) -> V | None:
        return self._items.get(key)
