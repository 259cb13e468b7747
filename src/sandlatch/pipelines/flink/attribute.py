"""The attribute stage as two operators: one that every event passes, and one where some wait for a late binding.

The bindings topic is their state of record. Each instance reads all of it when it opens, so no event overtakes an
older binding after a start or a restore, and checkpoints need not hold a copy for each instance. New lines are
broadcast. A line that comes both ways is ignored the second time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pyflink.common import Row
from pyflink.datastream.functions import BroadcastProcessFunction, KeyedBroadcastProcessFunction

from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.metrics import Tally
from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.flink.rows import Arrivals, decode_arrivals, keyed_row
from sandlatch.pipelines.kafka.reader import Reader
from sandlatch.pipelines.kafka.topics import Topic
from sandlatch.pipelines.kafka.wire import Record, records_of
from sandlatch.pipelines.stages.attribute import AttributeStage, may_improve
from sandlatch.pipelines.stages.state import STATE_VERSION, state_decoder
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.event import Event
from sandlatch.schemas.objects import Shape
from sandlatch.schemas.scope import Scope
from sandlatch.schemas.times import MILLISECOND, format_time
from sandlatch.schemas.uids import uid_of_bytes

_EXPIRE_EVERY_MS = 600_000
_LOOK_EVERY_MS = 100
_Groups = dict[str, list[tuple[Event, Scope]]]


class _Arrived(Shape):
    """Arrivals, without the cost of decoding its events."""

    version: int
    arrival_ms: int


_decode_arrived = state_decoder(_Arrived)


def _rows(groups: _Groups, arrival_ms: int) -> Iterator[Row]:
    return (keyed_row(key, Arrivals(STATE_VERSION, arrival_ms, events)) for key, events in groups.items())


class _KnowsBindings:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._expired_ms = 0

    def open(self, runtime: Any) -> None:
        self._stage = AttributeStage()
        with Reader(self._plan.connection, [Topic.BINDINGS]) as reader:
            self._bind(reader.backlog())

    def process_broadcast_element(self, value: bytes, context: Any) -> None:
        self._bind(records_of(Topic.BINDINGS, value, ""))

    def _expire(self, watermark_ms: int) -> None:
        if self._plan.live and watermark_ms - self._expired_ms > _EXPIRE_EVERY_MS:
            self._expired_ms = watermark_ms
            self._stage.expire((watermark_ms - self._plan.lateness_ms) * MILLISECOND)

    def _bind(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Binding | Sighting):  # the lake writer reads this topic too, and keeps the rejects
                self._stage.bind(record)

    def _scope(self, event: Event) -> Scope:
        return self._stage.attribute(event.unmapped.ids, event.unmapped.time_ns)

    def _grouped(self, events: Iterable[Event], *, can_wait: bool) -> tuple[_Groups, _Groups]:
        """Those that go on, by shard, and those that wait, by a digest of their key so far."""
        ready: _Groups = defaultdict(list)
        waiting: _Groups = defaultdict(list)
        for event in events:
            scope = self._scope(event)
            if can_wait and may_improve(scope):
                waiting[uid_of_bytes(scope.key.encode())].append((event, scope))
            else:
                ready[self._plan.shard_of(scope.key)].append((event, scope))
        return ready, waiting


class Attribute(_KnowsBindings, BroadcastProcessFunction):  # type: ignore[misc]
    """A Kafka value in; one row out for each shard that has events in it."""

    def open(self, runtime: Any) -> None:
        super().open(runtime)
        self._tally = Tally(runtime)

    def process_element(self, value: bytes, context: Any) -> Iterator[Any]:
        if not value:  # a heartbeat
            self._expire(context.current_watermark())
            self._tally.report()
            return
        arrival_ms = context.timestamp()
        records = list(records_of(Topic.EVENTS, value, f"arrived {format_time(arrival_ms * MILLISECOND)}"))
        events = [record for record in records if isinstance(record, Event)]
        ready, waiting = self._grouped(events, can_wait=self._plan.binding_wait_ms > 0)
        yield from _rows(ready, arrival_ms)
        for row in _rows(waiting, arrival_ms):
            yield rows.WAITING, row
        if len(events) < len(records):
            rejects = (record for record in records if not isinstance(record, Event))
            for row in rows.published_rows(self._plan, rejects, self._tally):
                yield rows.PUBLISHED, row


class AwaitBinding(_KnowsBindings, KeyedBroadcastProcessFunction):  # type: ignore[misc]
    """Keyed by the scope that an event has so far, since only a keyed operator has timers and state of its own."""

    def open(self, runtime: Any) -> None:
        super().open(runtime)
        self._waiting = rows.list_state(runtime, "waiting")

    def process_element(self, value: bytes, context: Any) -> None:
        self._waiting.add(value)
        timers = context.timer_service()
        self._look_soon(timers)
        # In a backlog the watermark outruns the wall clock, and it must not get past an event that is still here.
        deadline_ms = _decode_arrived(value).arrival_ms + self._plan.binding_wait_ms
        timers.register_event_time_timer(deadline_ms // _LOOK_EVERY_MS * _LOOK_EVERY_MS)

    def on_timer(self, _: int, context: Any) -> Iterator[Row]:
        waiting: list[bytes] = list(self._waiting.get())
        if not waiting:
            return
        timers = context.timer_service()
        watermark_ms = timers.current_watermark()
        self._expire(watermark_ms)
        now_ms = max(watermark_ms, timers.current_processing_time())
        overdue_ms = now_ms + _LOOK_EVERY_MS - self._plan.binding_wait_ms
        # They share an origin, so the newest stands for all.
        is_bound = not may_improve(self._scope(decode_arrivals(waiting[-1]).events[-1][0]))
        kept = []
        for value in waiting:
            if is_bound or _decode_arrived(value).arrival_ms <= overdue_ms:
                yield from self._released(decode_arrivals(value))
            else:
                kept.append(value)
        if len(kept) < len(waiting):
            self._waiting.update(kept)
        if kept:
            self._look_soon(timers)

    def _released(self, arrivals: Arrivals) -> Iterator[Row]:
        ready, _ = self._grouped((event for event, _ in arrivals.events), can_wait=False)
        return _rows(ready, arrivals.arrival_ms)

    def _look_soon(self, timers: Any) -> None:
        timers.register_processing_time_timer((timers.current_processing_time() // _LOOK_EVERY_MS + 1) * _LOOK_EVERY_MS)
