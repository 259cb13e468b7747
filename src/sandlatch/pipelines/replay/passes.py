"""The two passes of a replay, as one worker makes them over its parts and its workloads."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, filterfalse, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from zlib import crc32

from sandlatch.connectors.deferred import Deferred, LineIndexer, Rereader
from sandlatch.connectors.files import Part, read_part
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.detections.models.window import Window
from sandlatch.engine import runs
from sandlatch.engine.attribute import AttributeStage
from sandlatch.engine.drivers import WorkloadDriver
from sandlatch.engine.state import Results
from sandlatch.pipelines.classifier.results import with_classifications
from sandlatch.pipelines.replay.sorting import ExternalSort, SortedRun, SortItem, held_event, merged
from sandlatch.pipelines.replay.summary import Summary
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event, Ids
from sandlatch.schemas.event_runs import Events, count_events, expanded, tags_on
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import END_OF_TIME

if TYPE_CHECKING:
    from sandlatch.lake.storage.writer import LakeWriter

BATCH_EVENTS = 32_768
BATCH_BYTES = 64 * 2**20


@dataclass
class SortedInput:
    """The result of the first pass: events in sorted runs, and bindings."""

    runs: list[SortedRun] = field(default_factory=list)
    lines: dict[int, list[Binding | Sighting]] = field(default_factory=dict)
    """Bindings and sightings, by the number of the part that held them."""
    places: dict[str, Ids] = field(default_factory=dict)
    """The ids of the deferred lines, by `Deferred.place`."""

    def include(self, other: "SortedInput") -> None:
        self.runs += other.runs
        self.lines |= other.lines
        self.places |= other.places

    def bindings(self) -> Iterator[Binding | Sighting]:
        """Bindings and sightings in the order of the input, since a later line amends an earlier one."""
        for number in sorted(self.lines):
            yield from self.lines[number]

    def events(self) -> Iterator[Events]:
        """The events in order of time. Deferred lines are left out, so give the first pass no open files."""
        return (each.decoded() for each in merged(self.runs) if not isinstance(each, Deferred))

    def __len__(self) -> int:
        return sum(run.events for run in self.runs)


class BatchReport(NamedTuple):
    """A worker's report that it has settled its workloads up to a watermark."""

    watermark_ns: int
    windows: list[Window]
    events: int


def read(
    parts: Iterable[tuple[int, Part]],
    config: Config,
    sorter: ExternalSort,
    on_reject: Callable[[Reject], object],
    on_bytes: Callable[[int], object] | None = None,
    open_files: Mapping[str, int] | None = None,
) -> SortedInput:
    """The first pass, over numbered parts. Lines may be deferred in the files that stay open until the second."""
    indexer = LineIndexer(config.redaction, sorter.defer)
    sorted_input = SortedInput(places=indexer.places)

    def index_lines(descriptor: int, stream: BinaryIO, end: int) -> Iterator[bytes]:
        if os.path.sameopenfile(descriptor, stream.fileno()):  # a log may have been rotated
            yield from indexer.rest(stream, end, descriptor)

    for number, part in parts:
        descriptor = open_files.get(part.path) if open_files else None
        lines: list[Binding | Sighting] = []
        index = None if descriptor is None else partial(index_lines, descriptor)
        outputs = read_part(part, config.redaction, on_bytes, index, in_runs=True)
        for output in with_classifications(outputs, config):
            if isinstance(output, Events):
                sorter.add(output)
            elif isinstance(output, Reject):
                on_reject(output)
            else:
                lines.append(output)
        sorted_input.lines[number] = [*indexer.sightings, *lines]
        indexer.sightings.clear()
    sorted_input.runs = sorter.runs()
    return sorted_input


@dataclass
class SecondPass:
    """The second pass, over the workloads of one shard. Events go to the lake, and conclusions to the summary."""

    sorted_input: SortedInput
    rereaders: Mapping[int, Rereader]
    workloads: WorkloadDriver
    lake: "LakeWriter"
    summary: Summary
    on_reject: Callable[[Reject], object]

    def __post_init__(self) -> None:
        self._attribution = AttributeStage()
        self._later: dict[str, list[EnrichedEvent]] = {}
        """The parts of runs that were after the last batch's watermark."""
        self._tool_events: list[Events] = []
        """They have files of their own. With them last, the lake need not sort a batch."""
        for line in self.sorted_input.bindings():
            self._attribution.bind(line)

    def run(self, shard: int, shards: int) -> Iterator[BatchReport]:
        """Settle each batch one workload at a time, from bytes to rows, so that the work stays in the CPU's cache."""
        for batch, watermark_ns in self._batches(shard, shards):
            for key in (*self.workloads.due(watermark_ns), *self._later):
                batch.setdefault(key, [])
            windows, before = [], self.summary.events
            for key in sorted(batch):  # the order of the lake's files
                windows += self._settle(key, batch.pop(key), watermark_ns)
            tool_events, self._tool_events = self._tool_events, []
            self.lake.add_events(tool_events)
            self.lake.flush()
            yield BatchReport(watermark_ns, windows, self.summary.events - before)

    def _batches(self, shard: int, shards: int) -> Iterator[tuple[dict[str, list[SortItem]], int]]:
        """This shard's events by key, each time up to a watermark."""
        places, attribute = self.sorted_input.places, self._attribution.attribute

        def own_key(ids: Ids, time_ns: int) -> str:
            key = attribute(ids, time_ns).key
            return key if shards == 1 or crc32(key.encode()) % shards == shard else ""

        steady = {place: own_key(ids, 0) for place, ids in places.items() if self._attribution.is_steady(ids)}
        batch: dict[str, list[SortItem]] = defaultdict(list)
        count = size = last_ns = 0
        key: str | None
        for each in merged(self.sorted_input.runs):
            if (count >= BATCH_EVENTS or size >= BATCH_BYTES) and each.time_ns > last_ns:
                yield batch, each.time_ns - 1
                batch, count, size = defaultdict(list), 0, 0
            events, last_ns = 1, each.time_ns
            if not isinstance(each, Deferred):
                key, events = own_key(each.ids, each.time_ns), each.events
                if events > 1 and own_key(each.ids, each.last_ns) != key:  # its container passed to another workload
                    for part in map(held_event, expanded([each.decoded()])):
                        if key := own_key(part.ids, part.time_ns):
                            batch[key].append(part)
                    continue
            elif (key := steady.get(each.place)) is None:
                key = own_key(places[each.place], each.time_ns)
            if key:
                batch[key].append(each)
                count, size = count + events, size + each.size
        yield batch, END_OF_TIME

    def _settle(self, key: str, items: list[SortItem], watermark_ns: int) -> list[Window]:
        summary, matched = self.summary, Results()
        scoped = list(chain.from_iterable(map(self._attribution.scoped, self._events(items))))
        queued = (*self._later.pop(key, ()), *self.workloads.process_early(scoped, None, matched))
        enriched, later = runs.split_at(queued, watermark_ns)
        if later:
            self._later[key] = later
        if any(each.scope.workload for each in enriched):
            summary.workloads.add(key)
        results = self.workloads.settle(key, enriched, watermark_ns)
        self.lake.add_events(filterfalse(_is_a_tool_event, results.events))
        self._tool_events += filter(_is_a_tool_event, results.events)
        summary.conclude(results.conclusions)
        summary.events += count_events(results.events)
        summary.attributed += count_events(each for each in results.events if tags_on(each)[0].name == "workload")
        for reject in (*matched.rejects, *results.rejects):
            self.on_reject(reject)
        return results.windows

    def _events(self, items: list[SortItem]) -> list[Events]:
        events = [each.decoded() for each in items if not isinstance(each, Deferred)]
        deferred = [each for each in items if isinstance(each, Deferred)]
        for descriptor, lines in groupby(deferred, attrgetter("descriptor")):
            for output in self.rereaders[descriptor].read(lines):
                if isinstance(output, Event):
                    events.append(output)
                elif isinstance(output, Reject):
                    self.on_reject(output)
        return events


def _is_a_tool_event(record: Events) -> bool:
    return isinstance(record, Event) and record.unmapped.tool is not None
