"""One key's items that wait for the watermark, and the single timer that wakes the key."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.plan import Clock
from sandlatch.pipelines.stages.state import STATE_VERSION, encode_state
from sandlatch.schemas.errors import SandlatchError

T = TypeVar("T")

_FIRST_NS = struct.Struct("<q")
"""Starts each entry, so that one in which nothing is ripe is not decoded."""
_SUMMARY = struct.Struct("<Bqq")  # the version of the state, the timer in milliseconds, and the bytes that wait


class Pending(Generic[T]):
    """Adding costs the same however much waits. Every call is about Flink's current key."""

    def __init__(self, runtime: Any, shape: type[T], time_ns_of: Callable[[T], int]) -> None:
        self._time_ns_of = time_ns_of
        self._decode = msgspec.msgpack.Decoder(list[shape]).decode  # type: ignore[valid-type]
        self._entries = rows.list_state(runtime, "pending")
        self._summary = rows.value_state(runtime, "summary")

    def add(self, items: Sequence[T], clock: Clock, context: Any) -> int:
        """Returns how many bytes now wait."""
        entry = self._entry(items)
        self._entries.add(entry)
        timer_ms, size = self._read_summary()
        wanted_ms = clock.timer_ms(_first_ns(entry))
        if timer_ms is None or wanted_ms < timer_ms:
            timer_ms = _moved(context.timer_service(), timer_ms, wanted_ms)
        self._summary.update(_SUMMARY.pack(STATE_VERSION, timer_ms, size + len(entry)))
        return size + len(entry)

    def take(self, watermark_ns: int) -> tuple[list[T], list[bytes]]:
        """The items that the watermark has reached, and the rest, which must be given to `keep`."""
        self._read_summary()  # refuses a newer format before any of it is decoded
        ripe: list[T] = []
        rest = []
        for entry in self._entries.get():
            if _first_ns(entry) > watermark_ns:
                rest.append(entry)
                continue
            unripe: list[T] = []
            for item in self._decode(memoryview(entry)[_FIRST_NS.size :]):
                (ripe if self._time_ns_of(item) <= watermark_ns else unripe).append(item)
            if unripe:
                rest.append(self._entry(unripe))
        return ripe, rest

    def keep(self, rest: list[bytes], clock: Clock, context: Any, due_ns: int | None = None) -> None:
        """Wake when the first of the rest is ripe, or at `due_ns` if that is sooner. With neither, leave no state."""
        self._entries.update(rest)
        times_ns = [*map(_first_ns, rest), *([] if due_ns is None else [due_ns])]
        if not times_ns:
            self._summary.clear()
            return
        timer_ms = _moved(context.timer_service(), self._read_summary()[0], clock.timer_ms(min(times_ns)))
        self._summary.update(_SUMMARY.pack(STATE_VERSION, timer_ms, sum(map(len, rest))))

    def _entry(self, items: Sequence[T]) -> bytes:
        return _FIRST_NS.pack(min(map(self._time_ns_of, items))) + encode_state(items)

    def _read_summary(self) -> tuple[int | None, int]:
        stored = self._summary.value()
        if not stored:
            return None, 0
        if stored[0] > STATE_VERSION:
            raise SandlatchError(f"this release reads state format {STATE_VERSION}, not {stored[0]}; upgrade sandlatch")
        _, timer_ms, size = _SUMMARY.unpack(stored)
        return timer_ms, size


def _first_ns(entry: bytes) -> int:
    first_ns: int = _FIRST_NS.unpack_from(entry)[0]
    return first_ns


def _moved(timers: Any, from_ms: int | None, to_ms: int) -> int:
    if from_ms is not None:
        timers.delete_event_time_timer(from_ms)
    timers.register_event_time_timer(to_ms)
    return to_ms
