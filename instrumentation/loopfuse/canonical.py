"""An app's value as bytes that are equal when the values are."""

from typing import Any

import msgspec


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist"):
        if callable(convert := getattr(value, method, None)):
            return convert()
    return repr(value)


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain, order="deterministic")


def canonical(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except (TypeError, ValueError, OverflowError):
        return ascii(value).encode()  # Keys that cannot be sorted, or text that is not Unicode.
