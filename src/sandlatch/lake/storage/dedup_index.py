"""Finds the rows that the lake already holds, so that none is stored twice.

A copy of an ordinary event has the same time, so the files' names say where to look. A copy of any other row can be in
any file. For those files the hashes of their uids stay in memory, and a file is read only if one of them matches.
"""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sandlatch.lake.storage import layout, parquet
from sandlatch.lake.storage.base import Store
from sandlatch.lake.storage.catalog import Catalog
from sandlatch.lake.storage.layout import DataFile
from sandlatch.schemas.times import DAY

RECURRENCE_NS = 30 * DAY
"""How far apart two copies of a tool call are still known to be one. A resumed conversation repeats its old calls."""

_CACHE_BYTES = 8 * 2**20
_KEYS = ("uid", "revision")


class DedupIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: OrderedDict[str, pa.Table] = OrderedDict()  # files never change, so it is never stale
        self._cached_bytes = 0
        self._start_day()

    def _start_day(self) -> None:
        """Forget every listing and hash, so that those of files which are no longer consulted do not pile up."""
        self._catalog = Catalog(self._store)
        self._hashes: dict[str, NDArray[np.int64]] = {}
        self._expires_ns = time.monotonic_ns() + DAY

    def _refresh(self) -> None:
        if time.monotonic_ns() > self._expires_ns:
            self._start_day()
        for removed in self._catalog.refresh():
            self._hashes.pop(removed, None)

    def passed(self, provisional: Iterable[DataFile]) -> set[DataFile]:
        """Those files for which an event of their last millisecond, or of later that day, is stored."""
        self._refresh()
        return {file for file in provisional if self._has_events_from(file.last_ns)}

    def _has_events_from(self, time_ns: int) -> bool:
        return any(part.last_ns >= time_ns for part in self._catalog.parts(layout.day_folder(layout.EVENTS, time_ns)))

    def files_to_check(self, table: str, rows: pa.Table) -> set[DataFile]:
        """The files that may hold any of these rows."""
        self._refresh()
        if table != layout.EVENTS:
            return set(self._with_any_of(rows["uid"], self._catalog.parts(table)))
        times = rows.select(["time_ns"])
        tools = parquet.is_tool_event(rows)
        return {
            *self._near(times.filter(pc.invert(tools)), 0, tools=False),
            *self._with_any_of(rows["uid"].filter(tools), self._near(times.filter(tools), RECURRENCE_NS, tools=True)),
        }

    def _with_any_of(self, uids: pa.ChunkedArray, files: Iterable[DataFile]) -> Iterator[DataFile]:
        wanted = _sorted_hashes(uids)
        for file in files:
            if (held := self._hashes.get(file.path)) is None:
                try:
                    stored = parquet.read_columns(self._store, file.path, ["uid"])["uid"]
                except FileNotFoundError:  # compacted since it was listed: its successor is found under the lock
                    continue
                held = self._hashes[file.path] = _sorted_hashes(stored)
            if len(held) and (held.take(held.searchsorted(wanted), mode="clip") == wanted).any():
                yield file

    def _near(self, times: pa.Table, margin_ns: int, *, tools: bool) -> Iterator[DataFile]:
        days = pc.divide(times["time_ns"], DAY)
        listed: set[int] = set()
        for day in pc.unique(days).to_pylist():
            first_ns, last_ns = parquet.time_span(times.filter(pc.equal(days, day)))
            first_ns, last_ns = max(first_ns - margin_ns, 0), last_ns + margin_ns
            for other in set(range(first_ns // DAY, last_ns // DAY + 1)) - listed:
                listed.add(other)
                for part in self._catalog.parts(layout.day_folder(layout.EVENTS, other * DAY)):
                    if part.tools == tools and (tools or part.overlaps(first_ns, last_ns)):
                        yield part

    def drop_stored(self, table: str, rows: pa.Table, files: Iterable[DataFile]) -> pa.Table:
        """Drop the rows that these files hold. Returns the same table if that changes nothing."""
        matches = (keys.filter(pc.is_in(keys["uid"], rows["uid"])) for keys in self._keys_of(files))
        if not (found := list(filter(None, matches))):
            return rows
        stored = pa.concat_tables(found)
        if table != layout.EVENTS:
            return rows.filter(pc.invert(pc.is_in(_pairs(rows), _pairs(stored))))
        # No view would show a copy of an event that is worse than one stored, so it is not stored at all.
        stored = stored.sort_by([("revision", "descending")])
        best = stored["revision"].take(pc.index_in(rows["uid"], stored["uid"].combine_chunks()))
        revised = pc.or_(rows["revised"], pc.is_valid(best))
        rows = rows.set_column(rows.column_names.index("revised"), "revised", revised)
        return rows.filter(pc.greater(rows["revision"], pc.fill_null(best, -1)))

    def _keys_of(self, files: Iterable[DataFile]) -> Iterator[pa.Table]:
        """The files' keys, in few large pieces, since each piece costs a pass over the new rows."""
        pieces, size = [], 0
        for file in files:
            try:
                pieces.append(self._keys(file.path))
            except FileNotFoundError:  # compacted since it was listed: its successor is found under the lock
                continue
            size += pieces[-1].nbytes
            if size > _CACHE_BYTES:
                yield pa.concat_tables(pieces)
                pieces, size = [], 0
        if pieces:
            yield pa.concat_tables(pieces)

    def _keys(self, path: str) -> pa.Table:
        if path in self._cache:
            self._cache.move_to_end(path)
            return self._cache[path]
        keys = self._cache[path] = parquet.read_columns(self._store, path, _KEYS)
        self._cached_bytes += _weight(keys)
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= _weight(self._cache.popitem(last=False)[1])
        return keys


def distinct(table: str, rows: pa.Table) -> pa.Table:
    """The first row of each uid and revision; of an event, only its best revision."""
    keys = rows["uid"] if table == layout.EVENTS else _pairs(rows)
    unique = pc.unique(keys)
    if len(unique) == len(rows):
        return rows
    if table == layout.EVENTS:
        rows = rows.sort_by([("revision", "descending"), ("time_ns", "ascending")])
        keys = rows["uid"]
    return rows.take(pc.index_in(unique, keys.combine_chunks()))


def _sorted_hashes(uids: pa.ChunkedArray) -> NDArray[np.int64]:
    return np.sort(np.fromiter(map(hash, uids.to_numpy()), np.int64, len(uids)))


def _pairs(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["uid"], rows["revision"].cast(pa.string()), " ")


def _weight(keys: pa.Table) -> int:
    return int(keys.nbytes) + 4096  # a table of one row is not free
