"""An external sort of events by time: sorted runs in memory and in temporary files, and their merge."""

import heapq
import os
import resource
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import ClassVar, NamedTuple, Self

import msgspec

from sandlatch.connectors.deferred import Deferred
from sandlatch.schemas.cache import Cache
from sandlatch.schemas.event import Event, Ids
from sandlatch.schemas.event_runs import MAX_CACHED_CALLS, MAX_CACHED_HEADERS, Call, EventRun, Events, RunHeader

HELD_KIB = 256 << 10
"""Events stay in memory until the process has grown by this much. Storing them costs a twelfth of a replay."""
_MEASURE_EVERY_S = 0.001
RUN_EVENTS = 20_000
RUN_BYTES = 64 * 2**20
_BLOCK_BYTES = 256 * 2**10
_DEFERRED_BYTES = 200
"""The memory that a deferred line takes."""


class _Sortable(msgspec.Struct, array_like=True, gc=False):
    """An event or a run, with what it is sorted and sharded by."""

    time_ns: int
    ids: Ids
    events: int
    last_ns: int


class HeldEvent(_Sortable):
    """One that stays in memory."""

    record: Events
    size: ClassVar[int] = 0
    """The further memory that `decoded` takes."""

    def decoded(self) -> Events:
        return self.record


class EncodedEvent(_Sortable, tag=0):
    """One as msgpack, so that a worker decodes only its own."""

    is_a_run: bool
    encoded: msgspec.Raw

    @property
    def size(self) -> int:
        return len(self.encoded)

    def decoded(self) -> Events:
        if not self.is_a_run:
            return _decode_event(self.encoded)
        version, header, times_ns, uids, calls = _decode_run(self.encoded)
        return EventRun(version, _decode_header(header), times_ns, uids, list(map(_decode_call, calls)))


SortItem = EncodedEvent | HeldEvent | Deferred


class SortedRun(NamedTuple):
    descriptor: int
    blocks: list[tuple[int, int]]
    """The offset and size of each."""
    first_ns: int
    last_ns: int
    events: int
    held: deque[HeldEvent] | None = None
    """Merging empties it, so that each event is freed once it is in the lake."""


_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(list[EncodedEvent | Deferred]).decode
_decode_event = msgspec.msgpack.Decoder(Event).decode
_decode_run = msgspec.msgpack.Decoder(tuple[int, bytes, list[int], list[str], list[bytes]]).decode
# Calls recur. Those that come back as the same objects cost far less to make, and to look up in each stage.
_encode_call = Cache[Call, bytes](_encode, MAX_CACHED_CALLS).__getitem__
_decode_call = Cache(msgspec.msgpack.Decoder(Call).decode, MAX_CACHED_CALLS).__getitem__
_decode_header = Cache(msgspec.msgpack.Decoder(RunHeader).decode, MAX_CACHED_HEADERS).__getitem__
_time_of = attrgetter("time_ns")


def held_event(event: Events) -> HeldEvent:
    if isinstance(event, EventRun):
        return HeldEvent(event.times_ns[0], event.header.ids, len(event.uids), event.times_ns[-1], event)
    return HeldEvent(time_ns := event.unmapped.time_ns, event.unmapped.ids, 1, time_ns, event)


def encoded_event(event: Events) -> EncodedEvent:
    held = held_event(event)
    stored: object = event
    if isinstance(event, EventRun):
        stored = event.version, _encode(event.header), event.times_ns, event.uids, list(map(_encode_call, event.calls))
    encoded = msgspec.Raw(_encode(stored))
    return EncodedEvent(held.time_ns, held.ids, held.events, held.last_ns, stored is not event, encoded)


class ExternalSort:
    """Writes sorted runs to an unnamed file, which a kill cannot leave behind. Processes forked later can read it.

    With `may_hold` the first events stay in memory instead. They can then be merged only once, and in this process.
    """

    def __init__(self, *, may_hold: bool = False) -> None:
        self._may_hold, self._limit_kib = may_hold, _peak_kib() + HELD_KIB
        self._measure_due_s = 0.0
        self._held: list[HeldEvent] = []
        self._file = tempfile.TemporaryFile(prefix="sandlatch-")  # noqa: SIM115
        self._runs: list[SortedRun] = []
        self._unsorted: list[EncodedEvent | Deferred] = []
        self._bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, event: Events) -> None:
        """Raises ValueError or OverflowError for an event that cannot be encoded."""
        if self._may_hold:
            self._held.append(held_event(event))
            if (now_s := time.monotonic()) >= self._measure_due_s:
                self._may_hold, self._measure_due_s = _peak_kib() < self._limit_kib, now_s + _MEASURE_EVERY_S
            return
        self._unsorted.append(item := encoded_event(event))
        self._bytes += item.size
        if len(self._unsorted) >= RUN_EVENTS or self._bytes >= RUN_BYTES:
            self._write_run()

    def defer(self, line: Deferred) -> None:
        self._unsorted.append(line)
        self._bytes += _DEFERRED_BYTES
        if len(self._unsorted) >= RUN_EVENTS:
            self._write_run()

    def runs(self) -> list[SortedRun]:
        if self._unsorted:
            self._write_run()
        self._file.flush()
        held, self._held = deque(sorted(self._held, key=_time_of)), []
        if held:
            events = sum(each.events for each in held)
            return [SortedRun(-1, [], held[0].time_ns, held[-1].time_ns, events, held), *self._runs]
        return self._runs

    def _write_run(self) -> None:
        items = sorted(self._unsorted, key=_time_of)
        per_block = max(1, len(items) * _BLOCK_BYTES // self._bytes)
        blocks = []
        for start in range(0, len(items), per_block):
            offset = self._file.tell()
            blocks.append((offset, self._file.write(_encode(items[start : start + per_block]))))
        events = sum(each.events if isinstance(each, EncodedEvent) else 1 for each in items)
        self._runs.append(SortedRun(self._file.fileno(), blocks, items[0].time_ns, items[-1].time_ns, events))
        self._unsorted, self._bytes = [], 0


def _peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def merged(runs: Iterable[SortedRun]) -> Iterator[SortItem]:
    """Merge runs by time. Those that do not overlap, as a sorted file's, are chained and cost the merge nothing."""
    chains: list[list[SortedRun]] = []
    for run in sorted(runs, key=attrgetter("first_ns")):
        if before := next((each for each in chains if each[-1].last_ns <= run.first_ns), None):
            before.append(run)
        else:
            chains.append([run])
    return heapq.merge(*(_items(each) for each in chains), key=_time_of)


def _items(runs: list[SortedRun]) -> Iterator[SortItem]:
    for run in runs:
        while run.held:
            yield run.held.popleft()
        for offset, size in run.blocks:
            yield from _decode_block(os.pread(run.descriptor, size, offset))
