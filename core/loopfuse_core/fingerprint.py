"""Keyed hashes and sketches: what is left of a text once it may leave the process.

A hash says whether two texts are the same. A sketch says how much of a text is old: it is a sample
of the text's pieces, each hashed to one character, so the Engine's memory of a run is a string and
looking a piece up is one `in`. Which pieces are sampled depends on the text alone, so the same
piece tends to be picked wherever it occurs, and verdicts do not depend on the key.
"""

import hashlib
from codecs import utf_16_le_decode
from collections.abc import Iterable
from itertools import repeat
from zlib import crc32

from xxhash import xxh3_64_digest, xxh3_128_digest

from loopfuse_core.keys import Key, keyed_hash

HASH_BYTES = 8
_LONG_BYTES = 512
"""Longer input is condensed first, since XXH3 is many times faster than BLAKE2."""
_UTF16_SAFE = bytes.maketrans(bytes([0, *range(0xD8, 0xE0)]), bytes(range(1, 10)))
"""Any two of these bytes are one character: neither a surrogate nor NUL."""


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class Fingerprinter:
    def __init__(self, key: Key) -> None:
        self._keyed = keyed_hash(key.fingerprints, HASH_BYTES)
        self._seed = int.from_bytes(
            hashlib.blake2s(key=key.fingerprints, digest_size=8, person=b"seed").digest()
        )

    def hash(self, data: bytes) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(data if len(data) < _LONG_BYTES else xxh3_128_digest(data, self._seed))
        return keyed.digest()

    def sketch(self, pieces: Iterable[bytes], size: int, whole: bytes = b"") -> str:
        """A sample may miss the one piece that is new, so it starts with `whole` if it is cut."""
        sample = list(dict.fromkeys(pieces))
        if len(sample) > size:
            sample.sort(key=crc32)
            sample = [whole, *sample[: size - 1]] if whole else sample[:size]
        digests = b"".join(map(xxh3_64_digest, sample, repeat(self._seed)))
        return utf_16_le_decode(digests.translate(_UTF16_SAFE))[0][::4]
