"""Normalising text, masking what changes by itself, and cutting it into pieces to sketch.

Every pattern here runs in linear time: repeats are bounded or possessive. They work on UTF-8
bytes, which is faster and treats every script alike.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import islice, repeat
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from loopfuse_core.fingerprint import to_bytes

READ_CHARS = 20_000
"""Of a longer text only the two ends are read. Its middle is compared exactly."""
_ENVELOPE_BYTES = 400
"""Request ids and the like stand at the ends of a result. Further in, ids are data."""
_MOST_STRAYS = 2
"""A result with more ids than this is a list of them."""
_QUERY_BYTES = 160
_LONG_ERROR_BYTES = 4000
_SCALARS = (int, float, type(None))
_MAPPINGS = (dict, Mapping)
"""Both are listed for speed: a check against an abstract class is slow."""

_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def _pattern(source: str) -> re.Pattern[bytes]:
    return re.compile(source.encode(), re.VERBOSE)


def _table(classes: dict[str, str], other: bytes) -> bytes:
    """For `bytes.translate`: each byte that a pattern matches becomes that pattern's key."""
    return b"".join(
        next((key.encode() for key, kind in classes.items() if re.match(kind, chr(byte))), other)
        for byte in range(256)
    )


# A text's shape has every digit as 0, so a search for one runs at the speed of a literal's. Most
# texts have no time or id, and these hints say so far faster than the real patterns.
_SHAPES = _table(
    {"0": "[0-9]", ":": "[:.]", "-": "-", "u": "[ghikmnsu\x80-\xff]", "w": "[a-z_]", " ": " "}, b"."
)
_DIGIT, _EQUALS = b"0="
_TIME_SHAPE = re.compile(rb"0(?:[:-]00| ?u|0{7})")
_ID_SHAPE = re.compile(rb"0[0uw-]{5}")
_TIME = _pattern(
    r"""
    \d(?<![\da-f]\d)(?:
        \d?:\d\d(?::\d\d)?(?:[.,:]\d{1,9})?(?:\ ?[ap]m\b)?      # 10:58:01.5
      | \d?[.h-]\d\d[.m-]\d\d(?:[.,]\d{1,9})?(?![\d.-])(?<!\d{4}-\d\d-\d\d)   # 10.58.01, 10h58m01
      | \d{7}[t_-]?\d{6}(?:\.\d{1,9})?(?![\da-f])                 # 20260309T105801
      | (?<=1)[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d{1,9})?(?![\da-f])   # since the epoch
      | \d{0,8}+(?:[.,]\d{1,20}+)?\ ?(?:
            (?:[mnuμ]?s|m?secs?|(?:milli)?se[ck][ou]nd[a-z]{0,2}|seg(?:undos?)?|min(?:ut[a-z]{1,2}|s)?)\b
          | (?:[kmg]i?b|it)/s\b
          | m(?=\ ?\d{1,2}(?:\.\d{1,9})?s\b)
          | 毫秒|ミリ秒|秒|分|时|時|초|분|시|мс|сек
        )
    )
""".replace("[mnuμ]?s", "(?:[mnu]|μ)?s")
)
_LABELS = {
    "req": "(?:uest)?[ _-]?id",
    "trace": "(?:[ _-]?id|parent)",
    **dict.fromkeys(("span", "correlation", "ray", "invocation"), "[ _-]?id"),
    **dict.fromkeys(
        ("took", "elapsed", "duration", "latency", "timestamp", "nonce"), "[a-z_]{0,12}+"
    ),
    **dict.fromkeys(("time", "_ms", "pid"), ""),
    "attempt": "s?",
    "limit": "[_-](?:remaining|reset|used)",
    "retr": "(?:y|ies)(?:[_-]after|_count)?",
}
# One pattern a label, since a search for a literal is many times faster than one for a choice.
_LABELLED = {
    start: _pattern(start + rest + r"""["']?[ :=\#]{1,3}["']?[a-z_-]{0,32}+\d[\w.-]*+""")
    for start, rest in _LABELS.items()
}
_COUNTDOWN = "remaining|left|to\\ go|verbleib|restant|остал|Остал|剩|残り|남"
_SPAN = r"\d[\d:.]{0,20}+(?:\ ?[hm]\ ?\d{1,2}){0,2}"
_MEASURE = _pattern(
    rf"""
    (?:\beta|estimat|ready\ in|预计|还需|(?<!limit[_-])(?:{_COUNTDOWN}))[^\d\n,;]{{0,20}}{_SPAN}
  | {_SPAN}[^\d\n,;"]{{0,10}}(?:{_COUNTDOWN})
  | (?:bytes|offset)\w{{0,12}}"?[:=]\ ?\d{{10}} | \d{{10}}\ bytes    # as large as an epoch time
"""
)
_SCORES = {
    label: _pattern(label + r"""["']?[ :=]{1,3}\d{1,3}\.\d++""")
    for label in ("score", "relevance", "similarity", "distance")
}
_NONCE = _pattern(
    r""" "(?:nonce|idempotency[_-]?[kK]ey|attempts?|retry|retries|cache[_-]?[bB]ust\w{0,3})":
    "?[\w.-]++ """
)
_CACHE_BUSTER = _pattern(r"=(?:(?<=[?&]_=)|(?<=[?&]cb=)|(?<=[?&]nonce=))[\w.-]++")
_TURN_UNITS = (
    "(?:step|turn|round|iteration|token|call|schritt|étape|paso|passo|шаг|Шаг|步|轮|ステップ|단계)"
)
_COUNTER = _pattern(
    rf"{_TURN_UNITS}[^\d\n.]{{0,16}}\d[\d,]*+ | \d[\d,/]{{0,20}}+[^\d\n.]{{0,12}}{_TURN_UNITS}"
)
_ID = _pattern(
    r"(?<![\w-])(?:(?=req_|[a-z_-]{0,24}+\d)[\w~-]{16,}+|(?:0x)?(?=\d{0,11}+[a-f])[\da-f]{8,}+\b)"
)
_NUMBERED = _pattern(r"(?<![\w-])[a-z_-]*+\d[\w-]*+")
_UNLESS_PROGRESS = _pattern(
    r"""
    ( \d{1,3}(?:\.\d{1,20})?% | (?<![\w/])(?<!try\ )\d++/\d++\ [a-z]
    | (?:progress|percent|pct|done|completed|processed)[a-z_]{0,12}["']?[:=]\ ?\d[\d.]*+
    ) | line\ \d++ | """
    + _NUMBERED.pattern.decode()
)
_BREAKS = (b"\\n", b". ", b"? ", b"! ", b"}", "。".encode())
_NEXT_STRING = _pattern(r"""",\ ?"(?![^"]{0,40}":)""")
_WORD = _pattern(r"[a-z0-9]++ | [\xe0-\xef][\x80-\xbf]{2} | (?:[\xc2-\xdf][\x80-\xbf])++")
_WORD_BYTES = bytes(byte if _WORD.match(bytes([byte])) else ord(" ") for byte in range(256))
_WORDY_ARGUMENT = re.compile(rb'":"((?:[^" ]++ ){2}[^"]++|[\x80-\xff]{12}[^"]*+)"')
_PADDING = b" \t\r,.[]{\"'"


def normalise(text: str) -> bytes:
    """One spelling for Unicode's several, at a cost that is bounded for any length."""
    is_ascii = text.isascii()
    most = READ_CHARS if is_ascii else _most_chars(text)
    if len(text) > most:
        # Cut at white space, so that the middle stays the same when a time at an end grows.
        half = most // 2
        start, end = _cut(text, half - 500), _cut(text, len(text) - half)
        middle = xxh3_128_hexdigest(to_bytes(text[start:end]))
        text = f"{text[:start]}\n{middle.translate(_LETTERS)}\n{text[end:]}"
    return text.encode() if is_ascii else to_bytes(unicodedata.normalize("NFKC", text))


def _most_chars(text: str) -> int:
    """Fewer where they take several bytes each, since the cost follows the bytes."""
    sample = text[:_ENVELOPE_BYTES] + text[-_ENVELOPE_BYTES:]
    return READ_CHARS // round(len(to_bytes(sample)) / len(sample))


_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""What is spelt without digits is never masked as an id."""
_DIGITS_AS_LETTERS = bytes.maketrans(b"0123456789", b"ghijklmnop")


def _cut(text: str, near: int) -> int:
    return max(text.find("\n", near, near + 500), near)


def canonical_arguments(arguments: str | Mapping[str, Any]) -> bytes:
    """The same bytes whatever the key order and white space."""
    try:
        parsed = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
        return _encode_sorted(_tidy(parsed))
    except ValueError, TypeError, RecursionError, OverflowError:
        pass
    try:
        return normalise(_squeeze(str(arguments)))
    except ValueError, RecursionError:
        return b"%x" % id(arguments)  # Too deep even to print: unlike any other.


def _tidy(value: Any) -> Any:
    if isinstance(value, str):
        return _squeeze(value)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, _MAPPINGS):
        return {str(key): _tidy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return value


def _squeeze(text: str) -> str:
    if len(text) > READ_CHARS:
        return normalise(text).decode("utf-8", "replace")
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    # In text of several lines, such as code, white space is what an edit may be about.
    return text.strip() if "\n" in text else " ".join(text.split())


def mask_volatile(result: bytes, failed: bool) -> tuple[bytes, list[bytes]]:
    """Without times, durations and labelled request ids. Other numbers are data, and stay.

    Many times may be the data too, as in a timetable, so then a few of them are given back.
    """
    shape = result.translate(_SHAPES)
    if _DIGIT not in shape:
        return result, []
    masked, count = _at_ends(_mask_labelled, result), 0
    if _TIME_SHAPE.search(shape):
        masked, count = _TIME.subn(b"~", masked)
    if not failed and len(result) <= _ENVELOPE_BYTES and masked != result:
        # The time that is left, unlike the time gone by, moves only if the work does.
        masked += b"".join(_MEASURE.findall(result)).translate(_DIGITS_AS_LETTERS)
    if count <= _MOST_STRAYS + 1:
        return masked, []
    return masked, [found[0] for found in islice(_TIME.finditer(result), _MOST_STRAYS + 1)]


def mask_stray_ids(result: bytes) -> bytes:
    """Without the odd id that a service gives to each reply."""
    return _at_ends(_mask_few_ids, result)


def mask_counters(note: bytes) -> bytes:
    """Without the count of turns or tokens that a harness reminds its model of."""
    return _at_ends(lambda end: _COUNTER.sub(b"~", end), note)


def mask_numbers(error: bytes, action: bytes) -> bytes:
    """Without numbers and ids, but for a share done, and the action's: which item failed."""
    if _DIGIT not in error.translate(_SHAPES):
        return error
    items = set(_NUMBERED.findall(action))
    if len(error) > _LONG_ERROR_BYTES:  # Too slow to take number by number.
        named = items.intersection(_NUMBERED.findall(error[:_LONG_ERROR_BYTES]))
        return b" ".join([*sorted(named), mask_stray_ids(error).translate(None, b"0123456789")])
    return _UNLESS_PROGRESS.sub(lambda at: at[0] if at[1] or at[0] in items else b"~", error)


def without_scores(result: bytes) -> bytes:
    """A search gives the same hits another score for each wording of its query."""
    for label in filter(_searchable(result).__contains__, _SCORES):
        unscored, count = _SCORES[label].subn(b"~", result)
        if count > _MOST_STRAYS:
            return unscored
    return result


def without_nonces(action: bytes) -> bytes:
    """Without the arguments that are there only to tell one try from the next."""
    return _NONCE.sub(b"~", _CACHE_BUSTER.sub(b"~", action) if _EQUALS in action else action)


def without_echo(result: bytes, action: bytes) -> bytes:
    """A query that its result quotes is not something that the result found."""
    for argument in _WORDY_ARGUMENT.findall(action)[:_MOST_STRAYS]:
        result = result.replace(argument, b"", 1)
    return result


def is_hit_list(result: bytes, action: bytes) -> bool:
    """A list in answer to some words is what a search found, however short it is."""
    is_list = result.startswith((b"[{", b'["')) or result.count(b"\n") > 1
    return is_list and len(action) <= _QUERY_BYTES and _WORDY_ARGUMENT.search(action) is not None


def _at_ends(mask: Callable[[bytes], bytes], data: bytes) -> bytes:
    if len(data) <= 2 * _ENVELOPE_BYTES:
        return mask(data)
    start, end = _ENVELOPE_BYTES, len(data) - _ENVELOPE_BYTES
    return mask(data[:start]) + data[start:end] + mask(data[end:])


def _mask_few_ids(data: bytes) -> bytes:
    if not _ID_SHAPE.search(data.translate(_SHAPES)) and data.find(b"req_") < 0:
        return data
    without, count = _ID.subn(b"~", data, _MOST_STRAYS + 1)
    return without if count <= _MOST_STRAYS else data


def _mask_labelled(data: bytes) -> bytes:
    before_numbers = data[: data.translate(_SHAPES).rfind(_DIGIT) + 1]
    for label in filter(_searchable(before_numbers).__contains__, _LABELLED):
        data = _LABELLED[label].sub(b"~", data)
    return data


def _searchable(data: bytes) -> str:
    """`in` is several times faster on a string."""
    return data.decode("latin-1")


def passages(data: bytes) -> list[bytes]:
    """Lines, sentences and records: the units in which a result can be old or new."""
    for mark in _BREAKS:
        if mark[0] in data:  # One byte is found many times faster than two.
            data = data.replace(mark, b"\n")
    lines = _NEXT_STRING.sub(b"\n", data).split(b"\n")
    return list(filter(None, map(bytes.strip, lines, repeat(_PADDING))))


def words(data: bytes) -> list[bytes]:
    """Words, or single characters in scripts that have no spaces."""
    return data.translate(_WORD_BYTES).split() if data.isascii() else _WORD.findall(data)


def phrases(data: bytes, length: int) -> list[bytes]:
    """Overlapping runs of words, so that a small edit leaves most of a message's phrases old."""
    found = words(data)
    runs = zip(*[found[offset:] for offset in range(length)], strict=False)
    return list(map(b" ".join, runs)) or [b" ".join(found) or data]
