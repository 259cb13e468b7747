"""Gives arriving events priority over settling and checkpoints, which use the gaps between them.

They share one event loop, and with an even share of it the sources would fall behind whenever the rest coincide.
"""

import asyncio
import time
from collections.abc import Callable

from sandlatch.connectors.live.base import TimeSlice

_TURN_S = 0.0004
_LONGEST_PAUSE_S = 0.02
_PATIENCE_S = 1.0


class BackgroundTimeSlice(TimeSlice):
    """A time slice that also waits for a gap between arrivals, unless its work would then fall behind."""

    def __init__(self, count_arrivals: Callable[[], int]) -> None:
        super().__init__(_TURN_S)
        self._count_arrivals, self._patience_ends_s = count_arrivals, time.monotonic() + _PATIENCE_S

    async def _give_way(self) -> None:
        latest_s = min(time.monotonic() + _LONGEST_PAUSE_S, self._patience_ends_s)
        await super()._give_way()
        while time.monotonic() < latest_s and await self._has_more_arrived():
            pass

    async def _has_more_arrived(self) -> bool:
        before = self._count_arrivals()
        for _ in range(2):  # a source may spend one pass of the loop on reading alone
            await asyncio.sleep(0)
        return self._count_arrivals() != before
