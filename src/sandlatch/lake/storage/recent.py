"""Provisional events: those that have arrived and not yet settled.

They are a convenience for readers and promise nothing. Whatever is lost here reaches `events/` when it settles.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from sandlatch.lake.storage import layout, parquet
from sandlatch.lake.storage.base import Store
from sandlatch.lake.storage.dedup_index import DedupIndex, distinct
from sandlatch.lake.storage.event_tables import table_of
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event_runs import Events, count_events, workload_of

LINGER_S = 2.0
MAX_WAITING = 100_000
MAX_AGE_S = 900
"""After this an event is not going to settle: its runner died, or shed it."""


class RecentEvents:
    def __init__(self, store: Store, index: DedupIndex) -> None:
        self._store = store
        self._index = index
        self._waiting: deque[Events] = deque()
        self._count = 0
        self._timer: threading.Timer | None = None
        self._changing = threading.Lock()
        self._writing = threading.Lock()

    def add(self, events: Iterable[Events]) -> None:
        """Buffer events. A timer writes them shortly, so that they show even if the runner then falls idle."""
        with self._changing:
            self._waiting += (added := list(events))
            self._count += count_events(added)
            while self._count > MAX_WAITING:
                self._count -= count_events([self._waiting.popleft()])
            if self._waiting and self._timer is None:
                self._timer = threading.Timer(LINGER_S, self.write)
                self._timer.daemon = True
                self._timer.start()

    def write(self) -> None:
        with self._writing:
            with self._changing:
                events, self._waiting, self._count = self._waiting, deque(), 0
                if self._timer is not None:
                    self._timer.cancel()
                self._timer = None
            if not events:
                return
            by_workload = sorted(events, key=lambda each: workload_of(each) or "")  # far cheaper than sorting rows
            with suppress(OSError, SandlatchError):  # the next flush meets the same fault, and reports it
                for file in parquet.to_files(layout.RECENT, distinct(layout.EVENTS, table_of(by_workload))):
                    staged = layout.staged_path(uuid.uuid4().hex)
                    with self._store.lock():  # whoever holds the lock clears the staging folder
                        self._store.write(staged, file.data)
                        self._store.move(staged, file.path)

    def delete_settled(self) -> None:
        """Delete the files whose events have all settled, whichever writer left them."""
        parts = layout.parts(self._store, layout.RECENT)
        passed = self._index.passed(parts) if parts else ()  # so the files of the last `lateness` are not opened
        for part in parts:
            with suppress(FileNotFoundError):
                if time.time() - part.modified_s > MAX_AGE_S or (part in passed and self._has_settled(part)):
                    self._store.delete(part.path)

    def _has_settled(self, part: layout.DataFile) -> bool:
        rows = parquet.read_columns(self._store, part.path, ("uid", "time_ns", "tool_name", "revised"))
        rows = rows.append_column("revision", pa.repeat(0, len(rows)))  # any settled copy will do
        return not self._index.drop_stored(layout.EVENTS, rows, self._index.files_to_check(layout.EVENTS, rows))
