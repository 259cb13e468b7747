"""The embedded runner: feeds the engine from live sources, on the event loop, and stores its state.

An event is journalled and processed as it arrives, and settles `lateness` later. A checkpoint goes:

1. Start a new journal segment, and settle. The older segments now hold only what has settled or is after the watermark.
2. Sync the journal and flush the lake.   A crash up to here redoes the work, and the lake skips what it holds.
3. Save the states that changed.          A crash after this leaves only segments that are not needed.
4. Delete the segments that it covers.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

from sandlatch.connectors.base import Output
from sandlatch.connectors.live.base import TimeSlice
from sandlatch.engine.local import text_chars
from sandlatch.engine.state import Conclusion, Results
from sandlatch.engine.workload import LOOKAHEAD_NS
from sandlatch.pipelines.embedded import snapshots
from sandlatch.pipelines.embedded.checkpoint import Changes, Checkpoint
from sandlatch.pipelines.embedded.journal import Journal
from sandlatch.pipelines.embedded.lake import BackgroundLake
from sandlatch.pipelines.embedded.priority import BackgroundTimeSlice
from sandlatch.pipelines.health import Health
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.policy.tasks import raise_failures
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event
from sandlatch.schemas.event_runs import EventRun, Events, tags_on
from sandlatch.schemas.names import container_key
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND, MINUTE, SECOND

TICK_NS = SECOND // 4
CHECKPOINT_EVERY_NS = 10 * SECOND
EXPIRE_EVERY_NS = MINUTE
MAX_UNSETTLED = 1_000_000
MAX_LAKE_BACKLOG = 200_000
MAX_UNWRITTEN_BYTES = 64 << 20
MAX_CHARS_ON_THE_LOOP = 1 << 20
"""A tool event with more text waits for the next tick, which matches its rules in a thread."""
MAX_LONG_EVENTS = 16

_SYNC_EVERY_S = 0.2
_RELEASE_EVERY_S = 0.05


class EmbeddedRunner:
    """A `Sink` for live sources. Call `recover`, and then `run`. `on_record` hears of new bindings and conclusions."""

    def __init__(
        self,
        settings: SettingsReloader,
        folder: Path,
        lake: BackgroundLake,
        health: Health,
        on_record: Callable[[Binding | Conclusion], None],
    ) -> None:
        self._settings, self._lake, self._health, self._on_record = settings, lake, health, on_record
        self.checkpoint = Checkpoint(folder / "checkpoint.db")
        self._journal = Journal(folder / "journal", self.checkpoint.segment)
        self._changes = Changes()
        self.engine = snapshots.restored_engine(settings.current(), self.checkpoint, self._changes)
        self.watermark_ns = self.checkpoint.watermark_ns
        self.settled: Counter[str | None] = Counter()
        """By attribution."""
        self.late = 0
        self.bound_late: set[str] = set()
        """The workloads with system calls that were judged before their binding came, and have yet to be again."""
        self._lateness_ns = settings.config.detection.lateness_ns
        self._long_events: deque[tuple[Event, int]] = deque()
        self._checkpoint_due_ns = self._expiry_due_ns = self._reprocess_due_ns = self._arrivals = 0
        self._configure()

    @property
    def has_room(self) -> bool:
        return (
            self.engine.workloads.pending.count < MAX_UNSETTLED
            and self._lake.backlog < MAX_LAKE_BACKLOG
            and self._journal.unwritten_bytes < MAX_UNWRITTEN_BYTES
            and len(self._long_events) < MAX_LONG_EVENTS
        )

    def sizes(self) -> dict[str, int]:
        return {
            "bindings": len(self.engine.attribute.registry),
            "sightings": len(self.engine.attribute.sightings),
            "workloads": len(self.engine.workloads.states),
            "cohorts": len(self.engine.cohorts.states),
            "unsettled_events": self.engine.workloads.pending.count,
            "lake_backlog": self._lake.backlog,
        }

    def take(self, outputs: Sequence[Output]) -> None:
        now_ns = time.time_ns()
        self._journal.append(outputs, now_ns)
        self.engine.configure(self._settings.current())
        for output in outputs:
            if isinstance(output, Binding):
                self._on_record(self.engine.attribute.registry.dated(output, now_ns))
            if isinstance(output, Event) and text_chars(output) > MAX_CHARS_ON_THE_LOOP:
                self._long_events.append((output, now_ns))
            else:
                self._admit(output, now_ns)
        self._arrivals += 1

    async def sync(self) -> None:
        with self._health.watching("journal"):
            await self._journal.sync()

    async def recover(self) -> None:
        """Process again what the journal holds beyond the checkpoint."""
        checkpoint, time_slice, seen = self.checkpoint, TimeSlice(), set[str]()
        for segment, arrival_ns, record in self._journal.entries():
            is_new = segment >= checkpoint.segment
            if isinstance(record, Events):
                settled_ns = -1 if is_new else checkpoint.watermark_ns
                for unsettled in _unsettled(record, settled_ns, seen) if arrival_ns > settled_ns else ():
                    self._admit(unsettled, arrival_ns)
            elif is_new:
                self.release(arrival_ns)  # as the last run had, so that its alerts from before this are retracted
                self._admit(record, arrival_ns)
            await time_slice.maybe_yield()

    async def run(self, stop: asyncio.Event) -> None:
        """After `stop`, which must follow the end of every source, settle all that has arrived and save it."""
        helpers = [asyncio.create_task(work) for work in (self._keep_syncing(), self._keep_releasing())]
        try:
            while not stop.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), TICK_NS / SECOND)
                await self.tick()
                raise_failures(helpers)
            await self._admit_long_events()
            self.release(END_OF_TIME)
            await self._reprocess()
            await self._settle(max(time.time_ns(), self.watermark_ns) + LOOKAHEAD_NS + TICK_NS, saving=True)
        finally:
            for helper in helpers:
                helper.cancel()
            self._journal.close()
            self.checkpoint.close()

    async def tick(self) -> None:
        self._configure()
        await self._reprocess()
        await self._admit_long_events()  # last, since a checkpoint must find none waiting
        now_ns = time.time_ns()
        with suppress(SandlatchError):  # health has it, and the journal keeps everything meanwhile
            await self._settle(now_ns - self._lateness_ns, saving=now_ns >= self._checkpoint_due_ns)

    def _configure(self) -> None:
        self.engine.configure(settings := self._settings.current())
        self._lake.versions = {"rules": settings.rules.version}

    def _admit(self, record: Output, arrival_ns: int) -> None:
        if isinstance(record, EventRun):
            if late := record.count_until(self.watermark_ns):
                self.late += late
                self._emit_early(self.engine.process(record.part(0, late).with_header(late=True), arrival_ns))
            if late < record.size:
                self._emit_early(self.engine.process(record.part(late) if late else record, arrival_ns))
            return
        if isinstance(record, Event):
            if record.unmapped.time_ns <= self.watermark_ns:
                record.unmapped.late = True
                self.late += 1
            self._emit_early(self.engine.process(record, arrival_ns))
            return
        if isinstance(record, Binding):
            record = self.engine.attribute.registry.dated(record, arrival_ns)
        if not isinstance(record, Sighting):
            self._lake.add(record)
        if not isinstance(record, Reject):
            self.engine.bind(record)
            if isinstance(record, Binding) and any(map(self._has_unbound_events, record.containers)):
                self.bound_late.add(record.workload)
            self._changes.lines.append(record)
            self.release(arrival_ns)

    async def _admit_long_events(self) -> None:
        while self._long_events:
            event, arrival_ns = self._long_events.popleft()
            await asyncio.to_thread(self.engine.match_ahead, event, arrival_ns)
            self._admit(event, arrival_ns)

    def _has_unbound_events(self, container: str) -> bool:
        key = container_key(container)
        sighting = self.engine.attribute.sightings.get(key)
        return not self.engine.unbound.retained.by_key.keys().isdisjoint((key, sighting and sighting.pod))

    def release(self, now_ns: int) -> None:
        for results in self.engine.release(now_ns):
            self._emit_early(results)

    async def _reprocess(self) -> None:
        """Judge again what a binding came too late for. The lake takes those events as revisions."""
        now_ns, time_slice, bound_late = time.time_ns(), TimeSlice(), set(self.bound_late)
        for results in self.engine.reprocess(now_ns):
            self._journal.append(results.events, now_ns)
            self._emit_early(results)
            await time_slice.maybe_yield()
        self.bound_late -= bound_late
        self._reprocess_due_ns = time.time_ns() + TICK_NS

    def _emit_early(self, results: Results) -> None:
        self._emit(results)
        self._lake.add_recent(results.events)

    def _emit(self, results: Results) -> None:
        for conclusion in results.conclusions:
            self._lake.add(conclusion)
            self._on_record(conclusion)
        for reject in results.rejects:
            self._lake.add(reject)

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY_S)
            with suppress(SandlatchError):
                await self.sync()

    async def _keep_releasing(self) -> None:
        while True:
            await asyncio.sleep(_RELEASE_EVERY_S)
            self.release(time.time_ns())

    async def _settle(self, until_ns: int, *, saving: bool) -> None:
        cohorts = self.engine.cohorts
        watermark_ns = self.watermark_ns = max(self.watermark_ns, until_ns)
        unbound, slow, bound = self.engine.advance(watermark_ns)
        segment = self._cut_journal() if saving else None
        time_slice = BackgroundTimeSlice(lambda: self._arrivals)
        await self._store_settled(unbound, time_slice)
        if slow is not None:  # meanwhile the loop runs only the early lane, which has states of its own
            await self._store_settled(await asyncio.to_thread(list, slow), time_slice)
        for results in bound:
            await self._store_settled([results], time_slice)
            if time.time_ns() >= self._reprocess_due_ns:  # under overload, one tick can take minutes
                await self._reprocess()
        if due := cohorts.due(watermark_ns):  # one cohort's models can take a while, and cannot be cut short
            for results in await asyncio.to_thread(list, cohorts.advance(due)):
                for conclusion in results.conclusions:
                    self._emit(Results(conclusions=[conclusion]))
                    await time_slice.maybe_yield()
                self._emit(Results(rejects=results.rejects))
        if watermark_ns >= self._expiry_due_ns:
            self._expiry_due_ns = watermark_ns + EXPIRE_EVERY_NS
            sighted = set(self.engine.attribute.sightings)
            ended = self.engine.expire(time.time_ns(), watermark_ns)
            self._changes.forget(set(ended), sighted - self.engine.attribute.sightings.keys())
        if segment is not None:
            await self._save(watermark_ns, segment)

    async def _store_settled(self, slices: Iterable[Results], time_slice: TimeSlice) -> None:
        for results in slices:
            for each in results.events:  # the last tag is always the attribution
                self.settled[tags_on(each)[-1].value] += each.size if isinstance(each, EventRun) else 1
            self._lake.add_settled(results.events)
            self._emit(results)
            self.engine.cohorts.process(results.windows)
            await time_slice.maybe_yield()

    def _cut_journal(self) -> int:
        self._checkpoint_due_ns = time.time_ns() + CHECKPOINT_EVERY_NS
        segment, waiting = self._journal.rotate(), self.engine.unbound.waiting
        for key in waiting.by_key:  # they have not settled, however old they are
            for arrival_ms, event, _ in waiting.peek(key):
                self._journal.append([event], arrival_ms * MILLISECOND)
        return segment

    async def _save(self, watermark_ns: int, segment: int) -> None:
        """Nothing settles meanwhile, so the states stand still although the loop does not."""
        await self.sync()
        await self._lake.flush()
        time_slice = BackgroundTimeSlice(lambda: self._arrivals)
        for kind, key, snapshot in snapshots.changed(self.engine):
            self._changes.states[kind, key] = snapshot
            await time_slice.maybe_yield()
        saved = replace(self._changes, lines=list(self._changes.lines))
        with self._health.watching("checkpoint"):
            await asyncio.to_thread(self.checkpoint.save, saved, watermark_ns, segment)
            self._changes = Changes(lines=self._changes.lines[len(saved.lines) :])
            await self._journal.discard(segment, watermark_ns)


def _unsettled(record: Events, settled_ns: int, seen: set[str]) -> list[Events]:
    """What a journal's record has after a time, and that is not among the uids seen so far. They are added to those."""
    times_ns, uids = (
        (record.times_ns, record.uids)
        if isinstance(record, EventRun)
        else ([record.unmapped.time_ns], [record.metadata.uid])
    )
    wanted = [time_ns > settled_ns and uid not in seen for time_ns, uid in zip(times_ns, uids, strict=True)]
    seen.update(compress(uids, wanted))
    if not any(wanted):
        return []
    return [record.selected(wanted) if isinstance(record, EventRun) else record]
