"""Turns events and runs into Arrow tables, in the order given.

A run's events never become objects here. Most columns are the same throughout a run, and come from its first event. The
others, and each record's JSON, come from `run_rows`.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from sandlatch.lake.storage.columns import EventRows, TextColumn, with_time
from sandlatch.lake.storage.run_rows import RunRows, header_pieces
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.event_runs import EventRun, Events, weight_of

T = TypeVar("T")

_CONVERT_EVERY, _CONVERT_BYTES = 4096, 24 * 2**20
"""Events become columns at this weight, or this size as JSON. Columns take less memory, but each table costs 2 ms."""


class _Chunk:
    """The rows of one table."""

    def __init__(self) -> None:
        self.weight = 0
        self._firsts = EventRows()
        """Each single event, and the first of each header."""
        self._headers: dict[bytes, tuple[int, tuple[bytes, ...]]] = {}
        """By its JSON: the place of a header's event in `_firsts`, and its `header_pieces`."""
        self._places: list[int] = []
        """For each single event, its place in `_firsts`. For a run that of its header, inverted and so negative."""
        self._sizes: list[int] = []
        self._runs = RunRows()
        self.records = TextColumn()

    def add(self, records: Sequence[Events]) -> None:
        firsts: list[Event] = []
        before = len(self._firsts)
        for record in records:
            if isinstance(record, EventRun):
                if (shared := self._headers.get(key := encode(record.header))) is None:
                    shared = self._headers[key] = before + len(firsts), header_pieces(event := record.event(0))
                    firsts.append(event)
                self.records.extend(self._runs.add(record, shared[1]))
                self._places.append(~shared[0])
                self._sizes.append(len(record.uids))
            else:
                event, encoded = encodable(record)
                self.records.extend([encoded])
                self._places.append(before + len(firsts))
                self._sizes.append(1)
                firsts.append(event)
        self._firsts.add(firsts)

    def table(self) -> pa.Table:
        columns, records = self._firsts.columns(), self.records
        if not self._headers:
            return with_time(columns, records)
        places, own = np.repeat(np.array(self._places, np.int32), self._sizes), self._runs.columns()
        is_in_run = places < 0
        shared = pa.array(np.where(is_in_run, ~places, places))
        mixed = pa.array(np.where(is_in_run, len(self._firsts) + is_in_run.cumsum() - 1, places))
        for name, column in columns.items():
            if name in own:
                columns[name] = pa.concat_arrays([column, own[name]]).take(mixed)
            elif column.null_count < len(column):
                columns[name] = column.take(shared)
            else:
                columns[name] = pa.nulls(len(places), column.type)
        return with_time(columns, records)


class EventTables:
    def __init__(self) -> None:
        self.tables: list[pa.Table] = []
        self.rows = self.bytes = 0
        """Of the tables, and of their records."""
        self._chunk = _Chunk()

    def __bool__(self) -> bool:
        return bool(self.tables or self._chunk.weight)

    def add(self, records: Iterable[Events]) -> None:
        batch = []
        for record in records:
            batch.append(record)
            self._chunk.weight += weight_of(record)
            if self._chunk.weight >= _CONVERT_EVERY:
                self._chunk.add(batch)
                self.convert()
                batch = []
        self._chunk.add(batch)
        if self._chunk.records.size >= _CONVERT_BYTES:
            self.convert()

    def convert(self) -> None:
        """Put all that was added in `tables`."""
        if self._chunk.weight:
            table, self._chunk = self._chunk.table(), _Chunk()
            self.tables.append(table)
            self.rows += len(table)
            self.bytes += table["record"].nbytes

    def forget_tables(self) -> None:
        self.tables, self.rows, self.bytes = [], 0, 0


def table_of(records: Iterable[Events]) -> pa.Table:
    tables = EventTables()
    tables.add(records)
    tables.convert()
    return pa.concat_tables(tables.tables or [_Chunk().table()])


def encodable(record: T) -> tuple[T, bytes]:
    """A record and its JSON. Half a surrogate pair, as from a file name that is not UTF-8, becomes a question mark."""
    try:
        return record, encode(record)
    except UnicodeEncodeError:
        plain: Any = msgspec.to_builtins(record)
        data = json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        return msgspec.json.decode(data, type=type(record)), data
