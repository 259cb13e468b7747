"""Adds records to a lake, each revision exactly once.

A record is safe when `flush` has returned, and not before: acknowledge it to its source only then.
"""

import errno
import logging
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sandlatch.lake.storage import layout, maintenance, parquet
from sandlatch.lake.storage.base import Store
from sandlatch.lake.storage.chain import Chain, NewFile, new_file
from sandlatch.lake.storage.columns import Row
from sandlatch.lake.storage.dedup_index import DedupIndex, distinct
from sandlatch.lake.storage.event_tables import EventTables, encodable, table_of
from sandlatch.lake.storage.recent import RecentEvents
from sandlatch.lake.storage.signing import Signer
from sandlatch.lake.storage.store import open_store
from sandlatch.lake.storage.tables import RUN_VERSION, TABLE_OF, RunRecord, Table
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.lake import LakeConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.event_runs import EventRun, Events
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate
from sandlatch.schemas.policy import Ack, Decision, Lease
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import HOUR
from sandlatch.schemas.uids import uid_of

Record = Event | EventRun | Finding | Incident | PolicyUpdate | Reject | Binding | Decision | Lease | Ack

FLUSH_ROWS = 65_536
FLUSH_BYTES = 48 * 2**20
FLUSH_EVERY_S = 5.0
MAINTAIN_EVERY_S = 300.0
RETAIN_EVERY_NS = HOUR
"""Or as often as the retention period, if that is shorter. Deciding what to spare reads a column of every file."""


class LakeWriter:
    """Writes to a lake, which it creates if need be. Each is for one thread; any number may share a lake."""

    def __init__(self, location: str | os.PathLike[str], config: LakeConfig) -> None:
        self.added: Counter[str] = Counter()
        """For each table, the rows that this writer stored and the lake did not already hold."""
        self._store = open_store(location)
        self._chain = open_chain(self._store, config)
        self._index = DedupIndex(self._store)
        self._recent = RecentEvents(self._store, self._index)
        self._versions: dict[str, str] = {}
        self._events = EventTables()
        self._others: defaultdict[Table, list[tuple[Row, bytes]]] = defaultdict(list)
        self._rows = self._bytes = 0
        self._config = config
        self._flushed_s = self._maintained_s = time.monotonic()
        self._retention_due_ns = 0
        self._maintenance: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.flush()
        if self._maintenance is not None:
            self._maintenance.join()

    def add(self, record: Record) -> None:
        self.add_all((record,))

    def add_all(self, records: Iterable[Record]) -> None:
        """Add records of any kind. If storing them fails, they are all still buffered."""
        events = []
        for record in records:
            if isinstance(record, Events):
                events.append(record)
            else:
                self._buffer(record)
        self.add_events(events)

    def add_events(self, events: Iterable[Events]) -> None:
        """`add_all`, for settled events alone."""
        self._events.add(events)
        if self._rows + self._events.rows >= FLUSH_ROWS or self._bytes + self._events.bytes >= FLUSH_BYTES:
            self._store_converted()

    def add_recent(self, events: Iterable[Events]) -> None:
        """Show events as provisional, within seconds and without a flush, until settled copies are flushed."""
        self._recent.add(events)

    def set_versions(self, versions: Mapping[str, str]) -> None:
        """Set the versions in force for later events, such as `{"rules": digest}`, for each run's audit record."""
        if versions != self._versions and self._events:
            self.flush()
        self._versions = dict(sorted(versions.items()))

    def flush(self) -> None:
        """Store all that was added, as one commit. After an error it is still buffered, and this can be tried again."""
        self._events.convert()
        self._recent.write()
        self._store_converted()
        self._flushed_s = time.monotonic()

    def maintain(self) -> None:
        """Flush when due, and compact and retain in a thread. A live runner calls this about once a second."""
        now_s = time.monotonic()
        if now_s - self._flushed_s >= FLUSH_EVERY_S:
            self.flush()
        if now_s - self._maintained_s >= MAINTAIN_EVERY_S and not (self._maintenance and self._maintenance.is_alive()):
            self._maintained_s = now_s
            self._maintenance = threading.Thread(target=self._compact_and_retain, name="lake-maintenance", daemon=True)
            self._maintenance.start()

    def _compact_and_retain(self) -> None:
        try:
            with writing_to(self._store):
                chain = open_chain(self._store, self._config)
                if (keep_ns := self._config.retention) is not None and time.monotonic_ns() >= self._retention_due_ns:
                    maintenance.retain(chain, time.time_ns() - keep_ns)
                    self._retention_due_ns = time.monotonic_ns() + min(keep_ns, RETAIN_EVERY_NS)
                maintenance.compact(chain)
        except SandlatchError as error:
            logging.getLogger(__name__).warning("compaction and retention will be tried again: %s", error)

    def _buffer(self, record: Record) -> None:
        table = TABLE_OF[type(record)]
        kept, encoded = (record, record.encode()) if isinstance(record, Binding) else encodable(record)
        self._others[table].append((table.row(kept), encoded))
        self._rows += 1
        self._bytes += len(encoded)

    def _store_converted(self) -> None:
        with writing_to(self._store):
            if self._rows or self._events.tables:
                self._commit(self._buffered_tables())
                self._events.forget_tables()
                self._others.clear()
                self._rows = self._bytes = 0
            self._recent.delete_settled()

    def _buffered_tables(self) -> dict[str, pa.Table]:
        tables = {table.name: table.build(*zip(*rows, strict=True)) for table, rows in self._others.items()}
        if self._events.tables:
            tables[layout.EVENTS] = pa.concat_tables(self._events.tables)
            if runs := self._runs(tables[layout.EVENTS]):
                table = TABLE_OF[RunRecord]
                tables[table.name] = table.build(list(map(table.row, runs)), list(map(encode, runs)))
        return {name: distinct(name, rows) for name, rows in tables.items()}

    def _runs(self, events: pa.Table) -> list[RunRecord]:
        if not self._versions:
            return []
        events = events.select(["workload", "time_ns"]).sort_by("time_ns")
        workloads = pc.unique(events["workload"]).drop_null()
        firsts = events["time_ns"].take(pc.index_in(workloads, events["workload"]))
        return [
            RunRecord(RUN_VERSION, uid_of(workload, self._versions), time_ns, workload, self._versions)
            for workload, time_ns in zip(workloads.to_pylist(), firsts.to_pylist(), strict=True)
        ]

    def _commit(self, tables: dict[str, pa.Table]) -> None:
        """Store rows. They are encoded before the lock is taken, and again only if another writer stored some."""
        pending = [_PendingTable(name, rows, self._index) for name, rows in tables.items()]
        if not any(table.files for table in pending):
            return
        with self._chain.locked():
            for table in pending:
                table.deduplicate()
            if files := [file for table in pending for file in table.files]:
                self._chain.commit("write", files)
        self.added += Counter({table.name: len(table.rows) for table in pending})


class _PendingTable:
    """The rows of one table that the lake does not hold, as files."""

    def __init__(self, name: str, rows: pa.Table, index: DedupIndex) -> None:
        self.name, self.rows = name, rows
        self.files: list[NewFile] = []
        self._index = index
        self._compared: set[layout.DataFile] = set()
        self.deduplicate()

    def deduplicate(self) -> None:
        if not self.rows:
            return
        files = self._index.files_to_check(self.name, self.rows) - self._compared
        self._compared |= files
        rows = self._index.drop_stored(self.name, self.rows, files)
        if rows is not self.rows or not self.files:
            self.rows, self.files = rows, list(parquet.to_files(self.name, rows))


def open_chain(store: Store, config: LakeConfig) -> Chain:
    """The chain of a lake that is ready to be written: created if it is new, and recovered after a crash."""
    signer = Signer(config.signing_key)
    if signer.path.resolve().is_relative_to(Path(store.root).resolve()):
        raise SandlatchError(f"{signer.path}: the signing key must not be inside the lake; put the lake somewhere else")
    chain = Chain(store, signer)
    with writing_to(store):
        if store.exists(layout.MARKER):
            layout.check_format(store)
        with chain.locked():
            if chain.is_empty:
                chain.commit("create", _first_files())
        layout.check_format(store)
        for name in (*layout.TABLES, layout.RECENT, layout.CHAIN):  # an earlier release let everyone read them
            store.make_private(name)
    return chain


def _first_files() -> list[NewFile]:
    empty = {table.name: table.build([], []) for table in TABLE_OF.values()}
    empty[layout.EVENTS] = empty[layout.RECENT] = table_of([])
    files = [new_file(layout.empty_path(name), parquet.encode(rows)) for name, rows in empty.items()]
    # The marker moves last, so a reader that finds it finds every table.
    return [*files, new_file(layout.MARKER, encode(layout.Marker(layout.LAKE_VERSION)) + b"\n")]


@contextmanager
def writing_to(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            problem = "the disk is full. What was stored is intact; free some space and run again"
        else:
            problem = f"cannot write the lake: {error.strerror or error}"
        raise SandlatchError(f"{store.root}: {problem}") from error
