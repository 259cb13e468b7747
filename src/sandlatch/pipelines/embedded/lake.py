"""The lake, written by a child process, so that the event loop waits neither for a disk nor for Parquet's encoding."""

import asyncio
import gc
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sandlatch.lake.storage.event_tables import encodable
from sandlatch.lake.storage.writer import LakeWriter, Record
from sandlatch.pipelines.health import Health
from sandlatch.pipelines.workers import Report, WorkerKilledError, forked
from sandlatch.schemas.config.lake import LakeConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event_runs import Events, decode_events, weight_of
from sandlatch.schemas.findings import Finding
from sandlatch.schemas.objects import ALERT
from sandlatch.schemas.policy import Lease
from sandlatch.schemas.reject import REJECT_VERSION, Reject
from sandlatch.schemas.uids import uid_of_bytes

WRITE_EVERY_S = 0.5
URGENT_FLUSH_EVERY_S = 2.0
"""A new alert or a lease is flushed at the next write, but no more often than this, as each flush makes files."""

RECORD_OBSERVER: ContextVar[Callable[[Sequence[Record]], None]] = ContextVar("observer", default=lambda _: None)
"""Set by a program that embeds a run, before it starts. It is given records as they are queued, on the event loop."""

_BATCH_RECORDS = 256
_NICENESS = 4
"""With no core to spare, the writer gets two fifths of the event loop's share, which is about what it needs."""


class LakeBatch(NamedTuple):
    """One piece of work for a `LakeWriter`. Events are JSON, which crosses to another process faster than a pickle."""

    records: Sequence[Record | bytes] = ()
    recent: Sequence[bytes] = ()
    versions: dict[str, str] | None = None
    """For the records of later batches."""
    then: Callable[[LakeWriter], None] | None = None

    def write_to(self, writer: LakeWriter) -> None:
        """If this raises, the writer still holds the records, and stores them with its next flush."""
        writer.add_recent(each for each in _decoded(self.recent) if isinstance(each, Events))
        writer.add_all(_decoded(self.records))
        if self.versions is not None:
            writer.set_versions(self.versions)
        if self.then is not None:
            self.then(writer)


BatchWriter = Callable[[LakeBatch], object]


@dataclass
class _LakeWorker:
    location: str
    config: LakeConfig

    @cached_property
    def _writer(self) -> LakeWriter:
        gc.freeze()  # a collection would copy every page that is shared with the parent
        gc.enable()
        os.nice(_NICENESS)
        return LakeWriter(self.location, self.config)

    def work(self, task: LakeBatch, report: Report) -> None:
        task.write_to(self._writer)


@contextmanager
def lake_process(location: str, config: LakeConfig) -> Iterator[BatchWriter]:
    """Fork the process that writes. Enter this before starting any thread. The first batch opens the lake."""
    killed = "the process that writes the lake was killed; the next run stores what it held"
    with forked([_LakeWorker(location, config)], killed) as dispatch:
        yield lambda batch: dispatch(batch, lambda *_: None)


class BackgroundLake:
    """Queues records for `write`, which a thread calls. What cannot be written stays queued, and is tried again."""

    def __init__(self, write: BatchWriter, health: Health) -> None:
        self.versions: dict[str, str] = {}
        """For `LakeWriter.set_versions`."""
        self._write_batch, self._health = write, health
        self._thread = ThreadPoolExecutor(1, "lake")
        self._queue: deque[tuple[Record | bytes, int]] = deque()
        self._recent: list[bytes] = []
        self._weight_in = self._weight_out = 0
        self._observe = RECORD_OBSERVER.get()
        self._has_urgent, self._urgent_flush_due_s = False, 0.0

    @property
    def backlog(self) -> int:
        return self._weight_in - self._weight_out

    def add(self, record: Record) -> None:
        self._enqueue(record, 1)
        self._has_urgent |= _is_urgent(record)
        self._observe([record])

    def add_settled(self, events: Sequence[Events]) -> None:
        for each in events:
            self._enqueue(encodable(each)[1], weight_of(each))
        self._observe(events)

    def add_recent(self, events: Sequence[Events]) -> None:
        self._recent += [encodable(each)[1] for each in events]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(WRITE_EVERY_S)
            must_flush = "lake" in self._health.problems
            if self._has_urgent and time.monotonic() >= self._urgent_flush_due_s:
                must_flush, self._has_urgent = True, False
                self._urgent_flush_due_s = time.monotonic() + URGENT_FLUSH_EVERY_S
            try:
                await self._write(LakeWriter.flush if must_flush else LakeWriter.maintain)
            except SandlatchError as error:  # health has it, and the write is tried again unless the writer is gone
                if isinstance(error.__cause__, WorkerKilledError):
                    raise

    async def flush(self) -> None:
        await self._write(LakeWriter.flush)

    async def close(self) -> None:
        await self._write(LakeWriter.close)

    def _enqueue(self, record: Record | bytes, weight: int) -> None:
        self._queue.append((record, weight))
        self._weight_in += weight

    async def _write(self, then: Callable[[LakeWriter], None]) -> None:
        recent, self._recent = self._recent, []
        with self._health.watching("lake"):
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._thread, self._write_queued, len(self._queue), recent, then)

    def _write_queued(self, count: int, recent: list[bytes], then: Callable[[LakeWriter], None]) -> None:
        retry = LakeWriter.flush if "lake" in self._health.problems else None  # it must not grow while it is failing
        self._write_batch(LakeBatch(recent=recent, versions=self.versions, then=retry))
        for left in range(min(count, len(self._queue)), 0, -_BATCH_RECORDS):
            records, weights = zip(*(self._queue.popleft() for _ in range(min(left, _BATCH_RECORDS))), strict=True)
            self._weight_out += sum(weights)
            self._write_batch(LakeBatch(records))
        self._write_batch(LakeBatch(then=then))


def _decoded(records: Iterable[Record | bytes]) -> Iterator[Record]:
    """An event that cannot be read back is kept whole in a reject, since it is redacted already."""
    for each in records:
        if not isinstance(each, bytes):
            yield each
            continue
        try:
            yield decode_events(each)
        except (ValueError, OverflowError) as error:
            yield Reject(REJECT_VERSION, uid_of_bytes(each), "lake", "an event", str(error), each.decode())


def _is_urgent(record: Record) -> bool:
    if isinstance(record, Finding):
        return record.severity_id >= ALERT and record.count == 1
    return isinstance(record, Lease)
