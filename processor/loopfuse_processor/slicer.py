"""Long work on the event loop, cut into slices so that no kill waits for the whole of it."""

import asyncio
import time
from collections.abc import Iterable

SLICE_S = 0.003
_LONGEST_PAUSE_S = 4 * SLICE_S
_QUIET_TURNS = 5
"""A request or a callback takes several turns of the loop, and should not wait a slice for each."""


class Slicer:
    def __init__(self) -> None:
        self.arrivals = 0
        """Whoever receives a request counts it here."""
        self._pausing = asyncio.Lock()
        """Or one job's slices would fill another's pauses."""

    async def run(self, steps: Iterable[None]) -> None:
        """`steps` does the work, and yields wherever it may be paused."""
        pause_at = time.monotonic() + SLICE_S
        for _ in steps:
            if time.monotonic() >= pause_at:
                async with self._pausing:
                    await self._pause()
                pause_at = time.monotonic() + SLICE_S

    async def _pause(self) -> None:
        """For as long as requests keep coming: gRPC hands them over singly, urgent or not."""
        arrivals, end = -1, time.monotonic() + _LONGEST_PAUSE_S
        while arrivals != self.arrivals and time.monotonic() < end:
            arrivals = self.arrivals
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)
