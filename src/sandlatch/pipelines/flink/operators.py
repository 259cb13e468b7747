"""The keyed operators. Each feeds one of the engine's drivers from Flink's rows and timers."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import msgspec
from pyflink.datastream.functions import KeyedProcessFunction

from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.detections.models import moments
from sandlatch.detections.models.window import Window
from sandlatch.engine.cohort import CohortStage
from sandlatch.engine.drivers import CohortDriver, WorkloadDriver
from sandlatch.engine.state import Results
from sandlatch.engine.workload import WorkloadStage
from sandlatch.kafka.reader import Reader
from sandlatch.kafka.topics import Topic
from sandlatch.kafka.wire import KafkaMessage, Record, in_format, key_of, size_checked
from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.interpreter import short_switch_interval, tune_interpreter
from sandlatch.pipelines.flink.metrics import Counters
from sandlatch.pipelines.flink.plan import JobPlan, SettleSchedule
from sandlatch.pipelines.flink.queues import CachedQueues, LoggedQueues
from sandlatch.pipelines.flink.shards import SLICE_ITEMS, Driver, Shard
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.schemas.event import encode
from sandlatch.schemas.event_runs import Events, count_events, is_late, workload_of
from sandlatch.schemas.notices import Additions
from sandlatch.schemas.times import MILLISECOND, SECOND

CLOCK_SKEW_NS = 2 * SECOND
"""How far a sensor's clock may be ahead of the broker's before its events count as from the future."""
MAX_UNATTRIBUTED_A_SHARD = 1000
MAX_PENDING_BYTES = 32 << 20
"""With more than this waiting, a live key's oldest events settle at once, so that a flood cannot fill the memory."""

_EXCESS_STEPS = 64
_PAUSE_MS = 5
"""The pause between two slices of one key's work, in which Flink delivers the rows that have arrived."""
_ADDITIONS_EVERY_S = 0.5

_decode_enriched = msgspec.msgpack.Decoder(EnrichedEvent).decode
_decode_window = msgspec.msgpack.Decoder(Window).decode


class _KeyedOperator(KeyedProcessFunction, Generic[Driver]):  # type: ignore[misc]
    """The base of both. It reads the rule files and the `allowlists` topic itself, so checkpoints hold neither."""

    _stage_type: Callable[..., Any]

    def __init__(self, plan: JobPlan, schedule: SettleSchedule, *, follows_additions: bool) -> None:
        self._plan, self._schedule, self._follows_additions = plan, schedule, follows_additions
        self._additions: Reader | None = None

    def open(self, runtime: Any) -> None:
        self._counters = Counters(runtime)
        self._change_log, self._stored = rows.list_state(runtime, "pending"), rows.map_state(runtime, "settled")
        self._backlogs = rows.map_state(runtime, "lags")
        self._shards: dict[str, Shard[Driver]] = {}
        self._reloader, self._additions_due_s = SettingsReloader(self._plan.config), 0.0
        if self._follows_additions:
            self._additions = Reader(self._plan.connection, [Topic.ALLOWLISTS])
            self._take_additions(self._additions.backlog())
        self._settings = self._reloader.current()
        self._stage = self._stage_type(*self._settings)
        tune_interpreter()

    def close(self) -> None:
        self._shards = {}  # the interpreter outlives a job that restarts
        if self._additions is not None:
            self._additions.close()
            self._additions = None

    def on_timer(self, _: int, context: Any) -> Iterator[Any]:
        shard, timers = self._shard(context.get_current_key()), context.timer_service()
        flink_watermark_ms = timers.current_watermark()
        yield from self._advance(shard, flink_watermark_ms, timers)
        shard.save_after_timer(timers, flink_watermark_ms)
        self._counters.report(now=True)

    def _new_driver(self) -> Driver:
        raise NotImplementedError

    def _advance(self, shard: Shard[Driver], flink_watermark_ms: int, timers: Any) -> Iterator[Any]:
        raise NotImplementedError

    def _shard(self, name: str) -> Shard[Driver]:
        """The shard that is Flink's current key, with the latest settings."""
        if self._additions is not None and time.monotonic() >= self._additions_due_s:
            self._additions_due_s = time.monotonic() + _ADDITIONS_EVERY_S
            self._take_additions(self._additions.read(0))
        if (settings := self._reloader.current()) is not self._settings:
            self._settings, self._stage = settings, self._stage_type(*settings)
        if name not in self._shards:
            self._shards[name] = Shard(self._new_driver(), self._stored, self._backlogs, self._schedule)
        self._shards[name].driver.stage = self._stage
        return self._shards[name]

    def _take_additions(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Additions):
                self._reloader.set_additions(record)

    def _rows(self, all_results: Iterable[Results]) -> Iterator[Any]:
        plan = self._plan
        for results in all_results:
            if results.conclusions or results.rejects:
                yield from rows.published_rows(plan, [*results.conclusions, *results.rejects], self._counters)
            if results.events:
                yield from rows.topic_rows(plan, self._attributed(results.events))
            for window in results.windows:
                yield rows.WINDOWS, rows.keyed_row(plan.shard_of(window.scope.cohort), window)

    def _attributed(self, events: list[Events]) -> Iterator[KafkaMessage]:
        workload, counts = workload_of(events[0]), self._counters.counts
        counts["settled"] += (count := count_events(events))
        counts["attributed"] += count if workload is not None else 0
        counts["late"] += count_events(filter(is_late, events))
        key, config = key_of(workload), self._plan.connection.config
        messages = (KafkaMessage(Topic.ATTRIBUTED, key, encode(each)) for each in in_format(events, config))
        return (size_checked(message, config.max_record_size) for message in messages)


class WorkloadOperator(_KeyedOperator[WorkloadDriver]):
    _stage_type = WorkloadStage

    def __init__(self, plan: JobPlan, *, follows_additions: bool = False) -> None:
        super().__init__(plan, plan.workload_schedule, follows_additions=follows_additions)

    def process_element(self, value: bytes, context: Any) -> Iterator[Any]:
        row, timers = rows.decode_arrivals(value), context.timer_service()
        shard = self._shard(self._plan.shard_of(row.any_key))
        arrival_ns = row.arrival_ms * MILLISECOND + CLOCK_SKEW_NS
        keys = {scope.key for _, scope in row.events}
        if (retraction := row.retraction) is not None:
            yield from self._rows([Results(conclusions=[*shard.driver.retract(retraction, arrival_ns)])])
            keys.add(retraction.key)
            if retraction.key != retraction.workload:
                shard.backlogs.forget(retraction.key)
        yield from self._rows([shard.driver.process(row.events, arrival_ns if self._plan.live else None)])
        for key in row.overflow_keys:
            shard.backlogs.note_notice(key, row.arrival_ms)
        for key in keys:
            if row.is_overflow:
                shard.backlogs.note_event(key, row.arrival_ms, timers.current_watermark())
            if self._plan.live:
                yield from self._settle_excess(shard.driver, key)
        shard.save(keys, timers)
        self._counters.counts["events"] += count_events(each for each, _ in row.events)
        self._counters.report()

    def _new_driver(self) -> WorkloadDriver:
        pending = CachedQueues(self._change_log, _decode_enriched)
        slice_events = SLICE_ITEMS if self._plan.live else None
        return WorkloadDriver(
            self._stage, pending, slice_events=slice_events, max_unattributed=MAX_UNATTRIBUTED_A_SHARD
        )

    def _advance(self, shard: Shard[WorkloadDriver], flink_watermark_ms: int, timers: Any) -> Iterator[Any]:
        """Settle one slice of each key that is due, no further than its `overflow` has been read."""
        driver, watermarks_ns = shard.driver, {}
        for key in shard.due_keys(flink_watermark_ms):
            own_ms = shard.backlogs.watermark_ms(key, flink_watermark_ms)
            own_ns, slice_end_ns = self._schedule.watermark_ns(own_ms), driver.slice_end_ns(key)
            (shard.unfinished.add if slice_end_ns < own_ns else shard.unfinished.discard)(key)
            if own_ms == flink_watermark_ms or own_ns >= (driver.due_ns(key) or 0):
                watermarks_ns[key] = min(own_ns, slice_end_ns)
        yield from self._rows(driver.advance(watermarks_ns))
        if not shard.unfinished.isdisjoint(watermarks_ns):
            timers.register_processing_time_timer(timers.current_processing_time() + _PAUSE_MS)
        self._counters.counts["evicted"] += driver.evicted
        driver.evicted = 0

    def _settle_excess(self, driver: WorkloadDriver, key: str) -> Iterator[Any]:
        pending = driver.pending
        assert isinstance(pending, LoggedQueues)
        while pending.sizes[key] > MAX_PENDING_BYTES:
            queue = pending.by_key[key]
            yield from self._rows(driver.advance({key: queue[len(queue) // _EXCESS_STEPS][0]}))


class CohortOperator(_KeyedOperator[CohortDriver]):
    _stage_type = CohortStage

    def __init__(self, plan: JobPlan, *, follows_additions: bool = False) -> None:
        super().__init__(plan, plan.cohort_schedule, follows_additions=follows_additions)

    def open(self, runtime: Any) -> None:
        super().open(runtime)
        if self._plan.config.models.enabled:
            moments.preload()

    def process_element(self, value: bytes, context: Any) -> Iterable[Any]:
        window = _decode_window(value)
        shard = self._shard(self._plan.shard_of(window.scope.cohort))
        shard.driver.process([window])
        shard.save([window.scope.cohort], context.timer_service())
        return ()

    def _new_driver(self) -> CohortDriver:
        return CohortDriver(self._stage, LoggedQueues(self._change_log, _decode_window))

    def _advance(self, shard: Shard[CohortDriver], flink_watermark_ms: int, timers: Any) -> Iterator[Any]:
        watermark_ns = self._schedule.watermark_ns(flink_watermark_ms)
        with short_switch_interval():
            all_results = list(shard.driver.advance(dict.fromkeys(shard.due_keys(flink_watermark_ms), watermark_ns)))
        return self._rows(all_results)
