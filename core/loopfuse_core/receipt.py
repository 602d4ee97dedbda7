"""What is kept of a Spend until its Step comes.

With many sessions, each object that one holds between its turns costs a miss in the CPU's cache. So
this is one object, where a Spend is five.
"""

import math
import struct

from loopfuse_core.step import Spend

Receipt = bytes

_FORMAT = struct.Struct("qqd")
_pack = _FORMAT.pack


def write(turn: int, spend: Spend | None) -> Receipt:
    if spend is None:
        return _pack(turn, 0, math.nan)
    cost_usd = math.nan if spend.cost_usd is None else spend.cost_usd
    return _pack(turn, spend.input_tokens + spend.output_tokens, cost_usd)


def read(paid: Receipt) -> tuple[int, int, float | None]:
    """The turn's number, its tokens, and its cost if that is known."""
    turn, tokens, cost_usd = _FORMAT.unpack(paid)
    return turn, tokens, None if math.isnan(cost_usd) else cost_usd
