"""The keys that derive from the shared secret, one for each use."""

import hashlib
import hmac
from dataclasses import dataclass, field
from typing import Self

KEY_ID_BYTES = 4
MAC_BYTES = 16


def keyed_hash(key: bytes, size: int) -> hashlib.blake2b:
    """To be copied for each message. Keyed BLAKE2b is a MAC in one pass."""
    # With a first byte, the key's own block is hashed now and not for each message.
    return hashlib.blake2b(b"\0", key=key, digest_size=size)


@dataclass(frozen=True, slots=True)
class Key:
    id: bytes
    """Public: it lets a receiver pick the key, and tell a mismatch from a forgery."""
    fingerprints: bytes = field(repr=False)
    orders: bytes = field(repr=False)
    baggage: bytes = field(repr=False)
    api: bytes = field(repr=False)
    reports: hashlib.blake2b = field(repr=False, compare=False)

    @classmethod
    def derive(cls, secret: str) -> Self:
        def for_use(use: bytes) -> bytes:
            return hmac.digest(secret.encode(), b"loopfuse/1/" + use, "sha256")

        prints, orders, baggage, api = map(for_use, b"fingerprints orders baggage api".split())
        reports = keyed_hash(for_use(b"reports"), MAC_BYTES)
        return cls(for_use(b"id")[:KEY_ID_BYTES], prints, orders, baggage, api, reports)


class Keyring:
    """The current key and, during a rotation, the one before it."""

    def __init__(self, secret: str, previous: str | None = None) -> None:
        self.current = Key.derive(secret)
        keys = [self.current, Key.derive(previous)] if previous else [self.current]
        self.by_id = {key.id: key for key in keys}
