import asyncio

import pytest

from sandlatch.connectors.live import base
from sandlatch.pipelines.embedded import priority
from sandlatch.pipelines.embedded.priority import BackgroundTimeSlice

MS = 0.001


class Clock:
    """Stands in for `time`."""

    now_s = 100.0

    def monotonic(self):
        return self.now_s


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(priority, "time", clock := Clock())
    monkeypatch.setattr(base, "time", clock)
    return clock


def interleaved(clock, arrivals):
    """A source with a backlog beside endless settling, a millisecond at a time: `a` and `s` in the order they ran."""
    order = []

    async def settle():
        time_slice = BackgroundTimeSlice(lambda: order.count("a"))
        while True:
            order.append("s")
            clock.now_s += MS
            await time_slice.maybe_yield()

    async def read():
        settling = asyncio.create_task(settle())
        for _ in range(arrivals):
            await asyncio.sleep(0)
            order.append("a")
            clock.now_s += MS
        for _ in range(12):
            await asyncio.sleep(0)
        settling.cancel()

    asyncio.run(read())
    return "".join(order)


def test_settling_waits_for_a_backlog_and_then_goes_on(clock):
    assert interleaved(clock, 10).startswith("s" + "a" * 10 + "ss")


def test_a_backlog_that_never_ends_does_not_stop_settling(clock):
    order = interleaved(clock, 1200)
    assert 40 < order[:1000].count("s") < 60
    assert order[1100:1200].count("s") == 50
