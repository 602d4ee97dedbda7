"""What is kept of a Spend until its Step comes.

With many sessions, each object that one holds between its turns costs a miss in the CPU's cache. So
this is one object, where a Spend is five.
"""

import msgspec

from loopfuse_core.step import Spend

Receipt = bytes

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[int, int, float | None]).decode


def write(turn: int, spend: Spend | None) -> Receipt:
    if spend is None:
        return _pack((turn, 0, None))
    return _pack((turn, spend.input_tokens + spend.output_tokens, spend.cost_usd))


def read(paid: Receipt) -> tuple[int, int, float | None]:
    """The turn's number, its tokens, and its cost if that is known."""
    return _unpack(paid)
