"""Counting a request's parts before it is decoded.

Two bytes on the wire can decode to fifty in memory, so a limit on size alone does not bound a
request's cost. This walks over the lengths only, and gives up at the limit.
"""

from google.protobuf.message import DecodeError

MAX_PARTS = 500_000
"""Spans, and the scopes and resources that group them."""
_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_WAY_TO_SPANS = (1, 2)
"""The field numbers of `resource_spans` and `scope_spans`."""


def has_too_many_parts(request: bytes) -> bool:
    """Raises DecodeError."""
    if len(request) <= 2 * MAX_PARTS:
        return False
    try:
        return _count(request, 0, len(request), _WAY_TO_SPANS, MAX_PARTS) < 0
    except IndexError, KeyError:
        raise DecodeError from None


def _count(data: bytes, at: int, end: int, way: tuple[int, ...], room: int) -> int:
    """What is left of `room` after the fields from `at` to `end`, and those down `way`."""
    while at < end and room >= 0:
        tag, at = _varint(data, at)
        room -= 1
        if tag & 7 == _LENGTH:
            length, at = _varint(data, at)
            if way and tag >> 3 == way[0]:
                room = _count(data, at, at + length, way[1:], room)
            at += length
        elif tag & 7 == _VARINT:
            _, at = _varint(data, at)
        else:
            at += _FIXED_BYTES[tag & 7]
    return room


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError
