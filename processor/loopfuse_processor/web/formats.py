"""Numbers and times as the page shows them."""

import time
from datetime import UTC, datetime

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def thousands(count: int) -> str:
    return f"{count:,}"


def ago(at: float) -> str:
    seconds = max(time.time() - at, 0)
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def utc(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z"


FILTERS = {each.__name__: each for each in (dollars, thousands, ago, utc)}
