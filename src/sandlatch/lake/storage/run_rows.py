"""The columns in which a run's events differ, and their JSON. Each distinct call and header is worked out once."""

from functools import partial
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from sandlatch.lake.storage.columns import NUMBER, TEXT, to_columns
from sandlatch.schemas.cache import Cache
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.event_runs import MAX_CACHED_CALLS, Call, EventRun, RunHeader
from sandlatch.schemas.times import MILLISECOND

_CallRow = tuple[bytes, str | None, bytes]
"""A call's values for `_COMMON_COLUMNS` as msgpack, its path, and its record as a format with gaps."""

_COMMON_COLUMNS = pa.struct(
    dict.fromkeys(("class_uid", "activity_id", "status_id"), NUMBER)
    | dict.fromkeys(("kind", "syscall", "file_access", "error"), TEXT)
)
"""Many calls have the same values for all of these."""
_GAP: Any = msgspec.Raw(b"\0")
"""Stands in a record for a value that is put in later. JSON has no such byte."""
_GAPS = (b"%d", b'%b"%b"%b', b"%d", b"%b", b"%b", b"%b", b"")
"""The time, the metadata around the uid, the time in nanoseconds, the ids, the actor and the device."""


def _row_of(header: RunHeader, call: Call) -> _CallRow:
    event = header.event(call, 0, "")
    event.time = event.metadata = event.unmapped.time_ns = _GAP
    pieces = encode(event).replace(b"%", b"%%").split(b"\0")
    form = b"".join(piece + gap for piece, gap in zip(pieces, _GAPS, strict=True))
    access = None if call.path is None else call.access
    values = call.class_uid, call.activity_id, call.status_id, call.kind, call.syscall, access, call.status_detail
    return msgspec.msgpack.encode(values), call.path, form


_CALL_ROWS = {
    late: Cache(partial(_row_of, RunHeader(_GAP, _GAP, _GAP, _GAP, late=late)), MAX_CACHED_CALLS)
    for late in (False, True)
}


class RunRows:
    def __init__(self) -> None:
        self._uids: list[str] = []
        self._times_ns: list[int] = []
        self._calls: list[_CallRow] = []

    def add(self, run: EventRun, pieces: tuple[bytes, ...]) -> list[bytes]:
        """Returns each event's JSON. `pieces` are those of its header."""
        _, header, times_ns, uids, calls = run
        rows = list(map(_CALL_ROWS[header.late].__getitem__, calls))
        self._uids += uids
        self._times_ns += times_ns
        self._calls += rows
        start, end, ids, actor, device = pieces
        return [
            form % (time_ns // MILLISECOND, start, uid.encode(), end, time_ns, ids, actor, device)
            for (_, _, form), time_ns, uid in zip(rows, times_ns, uids, strict=True)
        ]

    def columns(self) -> dict[str, pa.Array]:
        common = pa.array(list(map(itemgetter(0), self._calls)), pa.binary()).dictionary_encode()
        values = list(map(tuple, map(msgspec.msgpack.decode, common.dictionary.to_pylist())))
        return {name: column.take(common.indices) for name, column in to_columns(values, _COMMON_COLUMNS).items()} | {
            "uid": pa.array(self._uids, TEXT),
            "time_ns": pa.array(np.array(self._times_ns, np.int64)),
            "file_path": pa.array(list(map(itemgetter(1), self._calls)), TEXT),
        }


def header_pieces(event: Event) -> tuple[bytes, ...]:
    """For a run's event: the JSON of its metadata before and after the uid, and of its ids, actor and device."""
    metadata = encode(msgspec.structs.replace(event.metadata, uid=_GAP))
    return *metadata.split(b"\0"), encode(event.unmapped.ids), encode(event.actor), encode(event.device)
