"""An app's value as bytes that are equal when the values are."""

from typing import Any

import msgspec


def canonical(value: object, *, by_identity: bool) -> bytes:
    """An object that is not plain data goes by its `repr`.

    That may hide what differs, as a secret's does. With `by_identity` two such objects are never
    equal, so long as the caller keeps them alive.
    """

    def plain(part: Any) -> Any:
        for method in ("model_dump", "tolist"):
            if callable(convert := getattr(part, method, None)):
                return convert()
        return repr(part), id(part) if by_identity else 0

    try:
        return msgspec.msgpack.encode(value, enc_hook=plain, order="deterministic")
    except TypeError, ValueError, OverflowError:
        return ascii(value).encode()  # Keys that cannot be sorted, or text that is not Unicode.
