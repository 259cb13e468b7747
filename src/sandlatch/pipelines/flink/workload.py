"""The workload stage as a keyed operator.

A record touches little: it appends to the pending list and, unless all of it is routine, to the early lane's journal.
The settled state, which is the large one, is read and written only when the key's timer fires.
"""

import logging
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace
from pyflink.datastream.functions import KeyedProcessFunction

from sandlatch.detections.step import Step
from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.early import EarlyLane
from sandlatch.pipelines.flink.pending import Pending
from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.flink.reloading import CurrentRules
from sandlatch.pipelines.kafka.topics import Topic
from sandlatch.pipelines.kafka.wire import Message, Record, fitted, key_of, reject_of
from sandlatch.pipelines.stages.state import encode_state, state_decoder
from sandlatch.pipelines.stages.workload import Settled, WorkloadStage, WorkloadState
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.scope import tags_of
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND, SECOND

log = logging.getLogger(__name__)

MAX_PENDING_BYTES = 32 << 20
"""A live workload with more than this waiting settles at once, so that a flood cannot fill the heap."""
CLOCK_SKEW_NS = 2 * SECOND
"""How far a sensor's clock may be ahead of the broker's before its events count as from the future."""

_decode_state = state_decoder(WorkloadState)


class Workload(KeyedProcessFunction):  # type: ignore[misc]
    """An exception would restart the job on the same record for ever, so an event that raises one becomes a reject."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, runtime: Any) -> None:
        self._current = CurrentRules(self._plan.config.rules)
        self._stage = WorkloadStage(self._plan.config, self._current.rules)
        self._pending = Pending(runtime, Step, attrgetter("time_ns"))
        self._early = EarlyLane(runtime, self._stage)
        self._settled = rows.value_state(runtime, "settled")

    def process_element(self, value: bytes, context: Any) -> Iterator[Any]:
        self._current.refresh()
        self._stage.rules = self._current.rules
        arrivals, live = rows.decode_arrivals(value), self._plan.live
        arrival_ns = arrivals.arrival_ms * MILLISECOND + CLOCK_SKEW_NS if live else END_OF_TIME
        key = context.get_current_key()
        steps: list[Step] = []
        news: list[Record] = []
        for event, scope in arrivals.events:
            try:
                steps.append(self._stage.screen(event, scope, arrival_ns))
            except Exception as error:
                news.append(_rejected(event, error))
        if live and (urgent := [step for step in steps if not step.routine]):
            news += self._early.hurry(key, urgent)
        yield from rows.published_rows(self._plan, news)
        if steps and self._pending.add(steps, self._plan.workload_clock(key), context) > MAX_PENDING_BYTES and live:
            yield from self._settle(key, max(step.time_ns for step in steps), context)

    def on_timer(self, _: int, context: Any) -> Iterator[Any]:
        key, flink_watermark_ms = context.get_current_key(), context.timer_service().current_watermark()
        return self._settle(key, self._plan.workload_clock(key).watermark_ns(flink_watermark_ms), context)

    def _settle(self, key: str, watermark_ns: int, context: Any) -> Iterator[Any]:
        clock = self._plan.workload_clock(key)
        steps, rest = self._pending.take(watermark_ns)
        state = self._stored_state()
        rejects: list[Reject] = []
        try:
            settled = self._stage.settle(state, steps, watermark_ns)
            stored = encode_state(state)
        except Exception:
            state, settled = self._settle_warily(watermark_ns, rejects)
            stored = encode_state(state)
        if self._stage.is_spent(state):
            self._early.forget(key)
            self._settled.clear()
            self._pending.keep(rest, clock, context)
        else:
            self._settled.update(stored)
            self._pending.keep(rest, clock, context, self._stage.due_ns(state))
        yield from rows.published_rows(self._plan, [*settled.conclusions, *rejects])
        yield from rows.topic_rows(self._plan, self._attributed(settled.events))
        for window in settled.windows:
            yield rows.WINDOWS, rows.keyed_row(window.scope.cohort, encode_state([window]))

    def _settle_warily(self, watermark_ns: int, rejects: list[Reject]) -> tuple[WorkloadState, Settled]:
        """Start again from what is stored, without each event that fails by itself. Failing that, start afresh."""
        state = self._stored_state()
        state.held = [step for step in state.held if self._is_sound(step, rejects)]
        steps = [step for step in self._pending.take(watermark_ns)[0] if self._is_sound(step, rejects)]
        affected = [*state.held, *steps]
        try:
            settled = self._stage.settle(state, steps, watermark_ns)
            encode_state(state)
        except Exception as error:
            rejects.append(_failure(encode([step.event.metadata.uid for step in affected]), "a whole workload", error))
            state, settled = self._stage.new_state(), Settled([step.event for step in affected], [], [])
            state.settled_ns = watermark_ns
            for step in affected:
                step.event.metadata.tags = tags_of(step.scope)
        return state, settled

    def _is_sound(self, step: Step, rejects: list[Reject]) -> bool:
        trial = self._stage.new_state()
        try:
            event = replace(step.event, metadata=replace(step.event.metadata), unmapped=replace(step.event.unmapped))
            self._stage.settle(trial, [replace(step, event=event)], END_OF_TIME)
            encode_state(trial)
        except Exception as error:
            rejects.append(_rejected(step.event, error))
            return False
        return True

    def _stored_state(self) -> WorkloadState:
        stored = self._settled.value()
        return _decode_state(stored) if stored else self._stage.new_state()

    def _attributed(self, events: list[Event]) -> Iterator[Message]:
        max_bytes = self._plan.connection.config.max_record_size
        key = key_of(events[0].metadata.tag("workload") if events else None)
        return (fitted(Message(Topic.ATTRIBUTED, key, encode(event)), max_bytes) for event in events)


def _rejected(event: Event, error: Exception) -> Reject:
    return _failure(event.metadata.uid.encode(), f"event {event.metadata.uid[:64]}", error)


def _failure(identity: bytes, what: str, error: Exception) -> Reject:
    log.error("the engine failed on %r", what, exc_info=error)
    return reject_of(Topic.EVENTS, what, identity, f"the engine failed on it: {type(error).__name__}")
