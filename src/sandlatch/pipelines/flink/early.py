"""The early lane's state: a snapshot and a journal in Flink, and the state that they add up to in memory.

Decoding and encoding a whole state for each record would cost ten times what judging the record does. So a record only
appends its steps to the journal, which is folded into the snapshot when it outgrows it. Flink's copy is complete after
every record, so what is in memory can be dropped at any time: by a restore, or to make room.
"""

import logging
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import msgspec

from sandlatch.detections.step import Step
from sandlatch.pipelines.flink import rows
from sandlatch.pipelines.stages.state import Conclusion, encode_state, state_decoder
from sandlatch.pipelines.stages.workload import WorkloadStage, WorkloadState

log = logging.getLogger(__name__)

MAX_CACHED_BYTES = 128 << 20
"""As encoded. Past it, the workloads that have been quiet for longest are dropped from memory."""
_SMALLEST_FOLD_BYTES = 8 << 10

_decode_state = state_decoder(WorkloadState)
_decode_steps = msgspec.msgpack.Decoder(list[Step]).decode


@dataclass(slots=True)
class _Cached:
    state: WorkloadState
    snapshot_bytes: int
    journal_bytes: int = 0

    @property
    def size(self) -> int:
        return self.snapshot_bytes + self.journal_bytes


class EarlyLane:
    """`key` is always Flink's current one."""

    def __init__(self, runtime: Any, stage: WorkloadStage) -> None:
        self._stage = stage
        self._snapshot = rows.value_state(runtime, "early")
        self._journal = rows.list_state(runtime, "early-journal")
        self._cache: OrderedDict[str, _Cached] = OrderedDict()
        self._cached_bytes = 0

    def hurry(self, key: str, steps: list[Step]) -> list[Conclusion]:
        cached = self._take(key) or self._load()
        entry = encode_state(steps)
        conclusions = self._apply(cached.state, steps)
        cached.journal_bytes += len(entry)
        if cached.journal_bytes > max(cached.snapshot_bytes, _SMALLEST_FOLD_BYTES):
            cached = self._fold(cached.state)
        else:
            self._journal.add(entry)
        self._cache[key] = cached
        self._cached_bytes += cached.size
        while self._cached_bytes > MAX_CACHED_BYTES:
            self._take(next(iter(self._cache)))
        return conclusions

    def forget(self, key: str) -> None:
        self._take(key)
        self._snapshot.clear()
        self._journal.clear()

    def _take(self, key: str) -> _Cached | None:
        if cached := self._cache.pop(key, None):
            self._cached_bytes -= cached.size
        return cached

    def _load(self) -> _Cached:
        snapshot = self._snapshot.value() or b""
        state = _decode_state(snapshot) if snapshot else self._stage.new_state()
        journal = [step for entry in self._journal.get() for step in _decode_steps(entry)]
        self._apply(state, journal)  # what they concluded was published when they arrived
        return self._fold(state) if journal else _Cached(state, len(snapshot))

    def _fold(self, state: WorkloadState) -> _Cached:
        snapshot = encode_state(state)
        self._snapshot.update(snapshot)
        self._journal.clear()
        return _Cached(state, len(snapshot))

    def _apply(self, state: WorkloadState, steps: list[Step]) -> list[Conclusion]:
        conclusions: list[Conclusion] = []
        for step in steps:
            try:
                conclusions += self._stage.hurry(state, step)
            except Exception:
                log.exception("the early lane failed on event %r, which is left to settle", step.event.metadata.uid)
        return conclusions
