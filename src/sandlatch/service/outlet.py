"""The way from a node's sources to the topics."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence

from sandlatch.connectors.base import Output
from sandlatch.kafka.publisher import Publisher
from sandlatch.schemas.event_runs import weight_of

MAX_UNPUBLISHED = 100_000
PUBLISH_EVERY_S = 0.04
"""A Kafka record costs the job as much as several events do, and so does a run. A pause lets both grow."""

_RECORDS_A_PUBLISH = 500


class Outlet:
    """A `Sink` onto the topics. Publishing can block while the broker is away, so a thread does it."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._waiting: deque[Output] = deque()
        self._weight_in = self._weight_out = 0
        """Two sums, so that each has one thread that changes it."""
        self._news = asyncio.Event()
        self._publishing = threading.Lock()

    @property
    def has_room(self) -> bool:
        return self._weight_in - self._weight_out < MAX_UNPUBLISHED

    def take(self, outputs: Sequence[Output]) -> None:
        self._weight_in += sum(map(weight_of, outputs))
        self._waiting += outputs
        self._news.set()

    async def sync(self) -> None:
        await asyncio.to_thread(self._publish)
        await asyncio.wrap_future(self._publisher.mark())

    async def run(self) -> None:
        """A record that comes after a quiet spell leaves at once."""
        try:
            while True:
                await self._news.wait()
                self._news.clear()
                await asyncio.gather(asyncio.to_thread(self._publish), asyncio.sleep(PUBLISH_EVERY_S))
        finally:
            await self.sync()

    def _publish(self) -> None:
        with self._publishing:
            left = len(self._waiting)
            while count := min(left, _RECORDS_A_PUBLISH):
                records = [self._waiting.popleft() for _ in range(count)]
                self._weight_out += sum(map(weight_of, records))
                self._publisher.publish(*records)
                left -= count
