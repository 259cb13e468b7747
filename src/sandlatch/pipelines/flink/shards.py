"""What the workload and cohort operators share: many of the engine's keys under each of Flink's.

A call between Java and Python costs as much as judging an event. So a shard lives in memory and is written through:
Flink has every change before `process_element` or `on_timer` returns, and takes checkpoints only between such calls.
It is read only when an operator first meets the shard, which is after a start, a restore or a rescale.
"""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec
from pyflink.datastream.functions import KeyedProcessFunction

from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.flink.interpreter import tune_interpreter
from sandlatch.pipelines.flink.metrics import Tally
from sandlatch.pipelines.flink.pending import Item, Pending
from sandlatch.pipelines.flink.plan import Clock, Plan
from sandlatch.pipelines.reloading import CurrentRules
from sandlatch.pipelines.stages.state import encode_state
from sandlatch.schemas.uids import uid_of_bytes

State = TypeVar("State")

MAX_PENDING_BYTES = 32 << 20
"""With more than this waiting, a live key's oldest items settle at once, so that a flood cannot fill the memory."""
_RELIEF_SHARE = 64
_ITEMS_A_TURN = 256
"""A key with more does not wait for its turn, so that its neighbours wait only for a short piece of its work."""

_decode_stored = msgspec.msgpack.Decoder(tuple[str, int | None, msgspec.Raw]).decode


class Shard(Generic[State]):
    """Use it only while it is Flink's current key. Flink always has a timer at or before the first of its wakes."""

    def __init__(self, journal: Any, stored: Any, clock: Clock, decode: Callable[[bytes], State]) -> None:
        self.pending = Pending(journal)
        self._stored, self._clock, self._decode = stored, clock, decode
        self._states: dict[str, State] = {}
        self._due_ns: dict[str, int | None] = {}
        self._wake_ms: dict[str, int] = {}
        self._timer_ms: int | None = None
        for value in stored.values():
            key, self._due_ns[key], _ = _decode_stored(value)
        for key in {*self._due_ns, *self.pending.queues}:
            self.schedule(key)

    def state(self, key: str) -> State | None:
        return self._states[key] if key in self._states else self.stored(key)

    def stored(self, key: str) -> State | None:
        """A copy of the state as it was last kept."""
        if key not in self._due_ns:
            return None
        return self._decode(bytes(_decode_stored(self._stored.get(_digest(key)))[2]))

    def keep(self, key: str, state: State, due_ns: int | None = None) -> None:
        """At `due_ns` the key settles, even if nothing of it is ripe."""
        self._stored.put(_digest(key), encode_state((key, due_ns, state)))
        self._states[key], self._due_ns[key] = state, due_ns

    def revert(self, key: str) -> None:
        """Undo what was done to the state since it was last kept."""
        self._states.pop(key, None)

    def drop(self, key: str) -> None:
        self._stored.remove(_digest(key))
        self._states.pop(key, None)
        self._due_ns.pop(key, None)

    def schedule(self, key: str) -> int | None:
        """After any change to a key: work out when it next settles."""
        queue, due_ns = self.pending.queues.get(key, ()), self._due_ns.get(key)
        if queue and (due_ns is None or queue[0][0] < due_ns):
            due_ns = queue[0][0]
        if due_ns is None:
            self._wake_ms.pop(key, None)
            return None
        wake_ms = self._clock.turn_ms(key, due_ns)
        if len(queue) > _ITEMS_A_TURN:
            wake_ms = min(wake_ms, self._clock.ripe_ms(queue[_ITEMS_A_TURN][0]))
        self._wake_ms[key] = wake_ms
        return wake_ms

    def awake(self, flink_watermark_ms: int) -> list[str]:
        return [key for key, wake_ms in self._wake_ms.items() if wake_ms <= flink_watermark_ms]

    def set_timer(self, wake_ms: int | None, timers: Any) -> None:
        """One that this makes needless is left to fire, which is harmless."""
        if wake_ms is not None and (self._timer_ms is None or wake_ms < self._timer_ms):
            self._timer_ms = wake_ms
            timers.register_event_time_timer(wake_ms)

    def reset_timer(self, timers: Any) -> None:
        self._timer_ms = None
        self.set_timer(min(self._wake_ms.values(), default=None), timers)


class Sharded(KeyedProcessFunction, Generic[State]):  # type: ignore[misc]
    """A subclass passes what arrives to `hold`, and is given it back in `settle`."""

    def __init__(self, plan: Plan, clock: Clock) -> None:
        self.plan, self._clock = plan, clock

    def decode(self, stored: bytes) -> State:
        raise NotImplementedError

    def settle(self, shard: Shard[State], key: str, items: list[bytes], watermark_ns: int) -> Iterator[Any]:
        raise NotImplementedError

    def open(self, runtime: Any) -> None:
        self.current = CurrentRules(self.plan.config.rules)
        self.tally = Tally(runtime)
        self._journal, self._stored = rows.list_state(runtime, "pending"), rows.map_state(runtime, "settled")
        self._shards: dict[str, Shard[State]] = {}
        tune_interpreter()

    def close(self) -> None:
        self._shards = {}  # the interpreter outlives a job that restarts

    def shard(self, name: str) -> Shard[State]:
        """`name` must be Flink's current key."""
        if name not in self._shards:
            self._shards[name] = Shard(self._journal, self._stored, self._clock, self.decode)
        return self._shards[name]

    def hold(self, shard: Shard[State], items: dict[str, list[Item]], context: Any) -> Iterator[Any]:
        shard.pending.add(items)
        for key in items:
            if shard.pending.sizes[key] > MAX_PENDING_BYTES and self.plan.live:
                yield from self._relieve(shard, key)
            shard.set_timer(shard.schedule(key), context.timer_service())
        self.tally.report()

    def on_timer(self, _: int, context: Any) -> Iterator[Any]:
        shard, timers = self.shard(context.get_current_key()), context.timer_service()
        flink_watermark_ms = timers.current_watermark()
        watermark_ns = self._clock.watermark_ns(flink_watermark_ms)
        yield from self._settle_all(shard, dict.fromkeys(shard.awake(flink_watermark_ms), watermark_ns))
        shard.reset_timer(timers)
        self.tally.report(now=True)

    def _relieve(self, shard: Shard[State], key: str) -> Iterator[Any]:
        while shard.pending.sizes[key] > MAX_PENDING_BYTES:
            queue = shard.pending.queues[key]
            yield from self._settle_all(shard, {key: queue[len(queue) // _RELIEF_SHARE][0]})

    def _settle_all(self, shard: Shard[State], watermarks_ns: dict[str, int]) -> Iterator[Any]:
        taken = shard.pending.take(watermarks_ns)
        for key, watermark_ns in watermarks_ns.items():
            yield from self.settle(shard, key, taken.get(key, []), watermark_ns)
            shard.schedule(key)


def _digest(key: str) -> str:
    """A key is text of any length that a workload may have chosen, and Java's strings do not take all of Python's."""
    return uid_of_bytes(key.encode())
