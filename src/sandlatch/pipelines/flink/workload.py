"""The workload stage as a keyed operator.

The early lane's state is not stored. It is worked out again from what is: the settled state, and the steps that wait.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from sandlatch.detections.step import Step
from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.pending import Item
from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.flink.shards import Shard, Sharded
from sandlatch.pipelines.kafka.topics import Topic
from sandlatch.pipelines.kafka.wire import Message, Record, fitted, key_of, reject_of
from sandlatch.pipelines.stages.state import Conclusion, encode_state, state_decoder
from sandlatch.pipelines.stages.workload import Settled, WorkloadStage, WorkloadState
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.scope import tags_of
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND, SECOND

log = logging.getLogger(__name__)

CLOCK_SKEW_NS = 2 * SECOND
"""How far a sensor's clock may be ahead of the broker's before its events count as from the future."""

_decode_state = state_decoder(WorkloadState)
_decode_step = msgspec.msgpack.Decoder(Step).decode


class Workload(Sharded[WorkloadState]):
    """An exception would restart the job on the same record for ever, so an event that raises one becomes a reject."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, plan.workload_clock)

    def decode(self, stored: bytes) -> WorkloadState:
        return _decode_state(stored)

    def open(self, runtime: Any) -> None:
        super().open(runtime)
        self._stage = WorkloadStage(self.plan.config, self.current.rules)
        self._early: dict[str, WorkloadState] = {}

    def close(self) -> None:
        super().close()
        self._early = {}

    def process_element(self, value: bytes, context: Any) -> Iterator[Any]:
        self.current.refresh()
        self._stage.rules = self.current.rules
        arrivals, live = rows.decode_arrivals(value), self.plan.live
        arrival_ns = arrivals.arrival_ms * MILLISECOND + CLOCK_SKEW_NS if live else END_OF_TIME
        shard = self.shard(self.plan.shard_of(arrivals.events[0][1].key))
        items: dict[str, list[Item]] = defaultdict(list)
        news: list[Record] = []
        for event, scope in arrivals.events:
            try:
                step = self._stage.screen(event, scope, arrival_ns)
            except Exception as error:
                news.append(_rejected(event, error))
                continue
            if live and not step.routine:
                news += self._hurry(self._early_state(shard, scope.key), step)
            items[scope.key].append((step.time_ns, encode_state(step)))
        self.tally.counts["events"] += len(arrivals.events)
        if news:
            yield from rows.published_rows(self.plan, news, self.tally)
        yield from self.hold(shard, items, context)

    def settle(self, shard: Shard[WorkloadState], key: str, items: list[bytes], watermark_ns: int) -> Iterator[Any]:
        state = shard.state(key) or self._stage.new_state()
        rejects: list[Reject] = []
        try:
            settled = self._settle(shard, key, state, [*map(_decode_step, items)], watermark_ns)
        except Exception:
            settled = self._settle_warily(shard, key, items, watermark_ns, rejects)
        if settled.conclusions or rejects:
            yield from rows.published_rows(self.plan, [*settled.conclusions, *rejects], self.tally)
        if settled.events:
            yield from rows.topic_rows(self.plan, self._attributed(settled.events))
        for window in settled.windows:
            yield rows.WINDOWS, rows.keyed_row(self.plan.shard_of(window.scope.cohort), window)

    def _early_state(self, shard: Shard[WorkloadState], key: str) -> WorkloadState:
        if key not in self._early:
            state = self._early[key] = shard.stored(key) or self._stage.new_state()
            held, state.held, state.window = state.held, [], None
            for step in (*held, *(_decode_step(encoded) for _, encoded in shard.pending.queues.get(key, ()))):
                if not step.routine:
                    step.settled = False
                    self._hurry(state, step)  # what it concludes was published when it arrived
        return self._early[key]

    def _hurry(self, state: WorkloadState, step: Step) -> list[Conclusion]:
        try:
            return self._stage.hurry(state, step)
        except Exception:
            log.exception("the early lane failed on event %r, which is left to settle", step.event.metadata.uid)
            return []

    def _settle(
        self, shard: Shard[WorkloadState], key: str, state: WorkloadState, steps: list[Step], watermark_ns: int
    ) -> Settled:
        settled = self._stage.settle(state, steps, watermark_ns)
        if self._stage.is_spent(state):
            self._forget(shard, key)
        else:
            shard.keep(key, state, self._stage.due_ns(state))
        return settled

    def _settle_warily(
        self, shard: Shard[WorkloadState], key: str, items: list[bytes], watermark_ns: int, rejects: list[Reject]
    ) -> Settled:
        """Start again from what is stored, without each event that fails by itself. Failing that, start afresh."""
        state = shard.stored(key) or self._stage.new_state()
        state.held = [step for step in state.held if self._is_sound(step, rejects)]
        steps = [step for step in map(_decode_step, items) if self._is_sound(step, rejects)]
        affected = [*state.held, *steps]
        try:
            return self._settle(shard, key, state, steps, watermark_ns)
        except Exception as error:
            rejects.append(_failure(encode([step.event.metadata.uid for step in affected]), "a whole workload", error))
            self._forget(shard, key)
            for step in affected:
                step.event.metadata.tags = tags_of(step.scope)
            return Settled([step.event for step in affected], [], [])

    def _is_sound(self, step: Step, rejects: list[Reject]) -> bool:
        trial = self._stage.new_state()
        try:
            self._stage.settle(trial, [_decode_step(encode_state(step))], END_OF_TIME)
            encode_state(trial)
        except Exception as error:
            rejects.append(_rejected(step.event, error))
            return False
        return True

    def _forget(self, shard: Shard[WorkloadState], key: str) -> None:
        shard.drop(key)
        self._early.pop(key, None)

    def _attributed(self, events: list[Event]) -> Iterator[Message]:
        workload, counts = events[0].metadata.tag("workload"), self.tally.counts
        counts["settled"] += len(events)
        counts["attributed"] += len(events) if workload is not None else 0
        counts["late"] += sum(event.unmapped.late for event in events)
        key, max_bytes = key_of(workload), self.plan.connection.config.max_record_size
        return (fitted(Message(Topic.ATTRIBUTED, key, encode(event)), max_bytes) for event in events)


def _rejected(event: Event, error: Exception) -> Reject:
    return _failure(event.metadata.uid.encode(), f"event {event.metadata.uid[:64]}", error)


def _failure(identity: bytes, what: str, error: Exception) -> Reject:
    log.error("the engine failed on %r", what, exc_info=error)
    return reject_of(Topic.EVENTS, what, identity, f"the engine failed on it: {type(error).__name__}")
