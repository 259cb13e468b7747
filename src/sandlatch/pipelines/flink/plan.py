"""What every operator is told, and how it reads Flink's clock.

Flink's event time is the broker's clock, which stamps each record as it arrives. No sensor can move it, so an event
dated next year or a node that is an hour off harms nobody else. The engine's watermark trails it by the lateness.
In a replay, the records are stamped with the engine's watermark itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sandlatch.pipelines.kafka.connection import Connection
from sandlatch.schemas.config import Config
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND

_LAST_MS = 2**63 - 1
"""Flink's watermark when its input has ended."""
_SETTLINGS_A_LATENESS = 8


class Clock(NamedTuple):
    """When one key settles: on multiples of a tick, since each settling reads and writes a whole state."""

    tick_ms: int
    delay_ms: int

    def timer_ms(self, due_ns: int) -> int:
        """The first of Flink's watermarks at which the engine's has reached `due_ns`."""
        return -(-due_ns // (self.tick_ms * MILLISECOND)) * self.tick_ms + self.delay_ms

    def watermark_ns(self, flink_watermark_ms: int) -> int:
        if flink_watermark_ms == _LAST_MS:
            return END_OF_TIME
        return (flink_watermark_ms - self.delay_ms) // self.tick_ms * self.tick_ms * MILLISECOND


@dataclass(frozen=True)
class Plan:
    config: Config
    connection: Connection
    live: bool
    """False for a replay, whose input ends, whose bindings all come first, and which has no early lane."""

    @cached_property
    def lateness_ms(self) -> int:
        return self.config.detection.lateness_ns // MILLISECOND if self.live else 0

    @cached_property
    def binding_wait_ms(self) -> int:
        return min(self.config.detection.binding_wait_ns // MILLISECOND, self.lateness_ms)

    @cached_property
    def tick_ms(self) -> int:
        return max(self.lateness_ms // 1000 // _SETTLINGS_A_LATENESS, 1) * 1000

    def workload_clock(self, key_digest: str) -> Clock:
        """Each has its own place in the tick. If all settled at once, the early lane would stall behind them."""
        return Clock(self.tick_ms, self.lateness_ms + int(key_digest[:8], 16) % self.tick_ms)

    @cached_property
    def cohort_clock(self) -> Clock:
        """Behind every workload's, so that all the windows that end together have been handed in."""
        return Clock(self.tick_ms, self.lateness_ms + self.tick_ms)
