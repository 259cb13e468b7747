"""The cohort stage as a keyed operator."""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec
from pyflink.common import Row
from pyflink.datastream.functions import KeyedProcessFunction

from sandlatch.detections.models.window import Window
from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.pending import Pending
from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.flink.reloading import CurrentRules
from sandlatch.pipelines.kafka.topics import Topic
from sandlatch.pipelines.kafka.wire import Record, reject_of
from sandlatch.pipelines.stages.cohort import CohortStage, CohortState
from sandlatch.pipelines.stages.state import encode_state, state_decoder
from sandlatch.pipelines.stages.workload import ready_ns

log = logging.getLogger(__name__)

_decode_state = state_decoder(CohortState)
_decode_windows = msgspec.msgpack.Decoder(list[Window]).decode


class Cohort(KeyedProcessFunction):  # type: ignore[misc]
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, runtime: Any) -> None:
        self._current = CurrentRules(self._plan.config.rules)
        self._stage = CohortStage(self._plan.config, self._current.rules)
        self._pending = Pending(runtime, Window, ready_ns)
        self._state = rows.value_state(runtime, "settled")

    def process_element(self, value: bytes, context: Any) -> None:
        self._current.refresh()
        self._pending.add(_decode_windows(value), self._plan.cohort_clock, context)

    def on_timer(self, _: int, context: Any) -> Iterator[Row]:
        clock = self._plan.cohort_clock
        windows, rest = self._pending.take(clock.watermark_ns(context.timer_service().current_watermark()))
        self._pending.keep(rest, clock, context)
        stored = self._state.value()
        state = _decode_state(stored) if stored else self._stage.new_state()
        self._stage.rules = self._current.rules
        news: list[Record]
        try:
            news = [*self._stage.settle(state, windows)]
            self._state.update(encode_state(state))
        except (
            Exception
        ) as error:  # the models miss these windows, which is better than a job that never gets past them
            log.exception("the cohort stage failed")
            reason = f"the cohort stage failed on them: {type(error).__name__}"
            news = [reject_of(Topic.EVENTS, f"{len(windows)} windows", encode_state(windows), reason)]
        return rows.published_rows(self._plan, news)
