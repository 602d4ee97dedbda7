"""A span's attributes, read on demand. Anyone can write them, so a wrong type reads as absent."""

from collections.abc import Iterable
from typing import Any

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

MAX_NAME_CHARS = 256
MAX_TOKENS = 10**9
"""No call is this large. Believing one would spoil a whole fleet's totals."""


class Attributes:
    def __init__(self, pairs: Iterable[KeyValue]) -> None:
        self._values = {pair.key: pair.value for pair in pairs}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str) -> Any:
        value = self._values.get(key)
        return None if value is None else _unwrap(value)

    def name(self, *keys: str) -> str:
        """The first of `keys` that holds a name or an id."""
        return next(filter(None, (as_name(self.get(key)) for key in keys)), "")

    def tokens(self, *keys: str) -> int:
        """The first of `keys` that holds a count, which some emitters write as text."""
        return next(filter(None, (_as_count(self.get(key)) for key in keys)), 0)

    def indexed(self, prefix: str) -> list[dict[str, Any]]:
        """The list that was flattened into `prefix.N.field`."""
        start = prefix + "."
        return unflatten(
            {key: self.get(key) for key in self._values if key.startswith(start)}, prefix
        )


def unflatten(fields: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Gather `prefix.N.field` into a list. Items that a span's limits dropped are left out."""
    items: dict[int, dict[str, Any]] = {}
    start = prefix + "."
    for key, value in fields.items():
        if key.startswith(start):
            index, _, field = key.removeprefix(start).partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[field] = value
    return [items[index] for index in sorted(items)]


def parsed(value: Any) -> Any:
    """A value that may come as JSON text or already structured; None if the text is no JSON."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError, RecursionError:
        return None


def dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_name(value: Any) -> str:
    return str(value)[:MAX_NAME_CHARS] if isinstance(value, str | int) else ""


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


def _as_count(value: Any) -> int:
    try:
        count = int(value)
    except TypeError, ValueError, OverflowError:
        return 0
    return count if 0 <= count <= MAX_TOKENS else 0


def _unwrap(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_unwrap(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _unwrap(pair.value) for pair in value.kvlist_value.values}
        case scalar:
            return getattr(value, scalar)
