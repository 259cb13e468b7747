"""The two passes of a replay, as one worker makes them over its share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from sandlatch.connectors.files import Part, read_part
from sandlatch.detections.models.window import Window
from sandlatch.pipelines.embedded import Workloads
from sandlatch.pipelines.replay.spool import Run, Spool, decode_spooled, merged
from sandlatch.pipelines.replay.summary import Summary
from sandlatch.pipelines.stages.attribute import AttributeStage
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.event import Event
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import END_OF_TIME

if TYPE_CHECKING:
    from sandlatch.lake.writer import LakeWriter

BATCH_EVENTS = 16_384
BATCH_BYTES = 32 * 2**20


@dataclass
class Recording:
    """All that the first pass found, but for its rejects."""

    runs: list[Run] = field(default_factory=list)
    lines: dict[int, list[Binding | Sighting]] = field(default_factory=dict)
    """By the number of the part that held them."""

    def include(self, other: "Recording") -> None:
        self.runs += other.runs
        self.lines |= other.lines

    def bindings(self) -> Iterator[Binding | Sighting]:
        """In the order of the input, since a later line amends an earlier one."""
        for number in sorted(self.lines):
            yield from self.lines[number]

    def events(self) -> Iterator[Event]:
        """In order of time."""
        return (decode_spooled(each.encoded) for each in merged(self.runs))

    def __len__(self) -> int:
        return sum(run.events for run in self.runs)


class Advance(NamedTuple):
    """A worker has settled its workloads up to a watermark."""

    watermark_ns: int
    windows: list[Window]
    events: int


def read(
    parts: Iterable[tuple[int, Part]],
    redaction: RedactionConfig,
    spool: Spool,
    on_reject: Callable[[Reject], object],
    on_bytes: Callable[[int], object] | None = None,
) -> Recording:
    """The first pass, over numbered parts."""
    recording = Recording()
    for number, part in parts:
        for output in read_part(part, redaction, on_bytes):
            if isinstance(output, Event):
                spool.add(output)
            elif isinstance(output, Reject):
                on_reject(output)
            else:
                recording.lines.setdefault(number, []).append(output)
    recording.runs = spool.runs()
    return recording


def judge(
    recording: Recording, shard: int, shards: int, workloads: Workloads, lake: "LakeWriter", summary: Summary
) -> Iterator[Advance]:
    """The second pass, over the workloads of one shard. Events go to the lake, and conclusions to the summary."""
    attribution = AttributeStage()
    for line in recording.bindings():
        attribution.bind(line)

    def settle(watermark_ns: int) -> Advance:
        events, conclusions, windows = workloads.advance(watermark_ns)
        lake.add_events(events)
        summary.conclude(conclusions)
        summary.events += len(events)
        summary.attributed += sum(event.metadata.tags[0].name == "workload" for event in events)
        return Advance(watermark_ns, windows, len(events))

    count = size = last_ns = 0
    for spooled in merged(recording.runs):
        scope = attribution.attribute(spooled.ids, spooled.time_ns)
        if shards > 1 and crc32(scope.key.encode()) % shards != shard:
            continue
        if (count >= BATCH_EVENTS or size >= BATCH_BYTES) and spooled.time_ns > last_ns:
            yield settle(spooled.time_ns - 1)
            count = size = 0
        workloads.add(decode_spooled(spooled.encoded), scope)
        if scope.workload is not None:
            summary.workloads.add(scope.workload)
        count, size, last_ns = count + 1, size + len(spooled.encoded), spooled.time_ns
    yield settle(END_OF_TIME)
