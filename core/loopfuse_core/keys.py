"""The keys that derive from the shared secret, one for each use."""

import hmac
from dataclasses import dataclass, field
from typing import Self

KEY_ID_BYTES = 4


@dataclass(frozen=True, slots=True)
class Key:
    id: bytes
    """Public: it lets a receiver pick the key, and tell a mismatch from a forgery."""
    fingerprints: bytes = field(repr=False)
    reports: bytes = field(repr=False)
    orders: bytes = field(repr=False)
    baggage: bytes = field(repr=False)
    api: bytes = field(repr=False)

    @classmethod
    def derive(cls, secret: str) -> Self:
        def for_use(use: bytes) -> bytes:
            return hmac.digest(secret.encode(), b"loopfuse/1/" + use, "sha256")

        uses = (b"fingerprints", b"reports", b"orders", b"baggage", b"api")
        return cls(for_use(b"id")[:KEY_ID_BYTES], *map(for_use, uses))


class Keyring:
    """The current key and, during a rotation, the one before it."""

    def __init__(self, secret: str, previous: str | None = None) -> None:
        self.current = Key.derive(secret)
        keys = [self.current, Key.derive(previous)] if previous else [self.current]
        self.by_id = {key.id: key for key in keys}
