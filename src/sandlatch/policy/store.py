"""Keeps tables in one SQLite file.

A save survives kill -9 as soon as it returns. It does not wait for the disk, which would cost more than the rest of
the path to containment, so a power cut can lose the last saves. It cannot damage the file.
"""

import logging
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from sandlatch.policy.table import StateTable
from sandlatch.schemas.errors import SandlatchError

STORE_FORMAT = 1

_PAGES_A_CHECKPOINT = 200
"""The save that fills the log does wait for the disk. At SQLite's default of 1,000 pages that takes about 15 ms."""
_log = logging.getLogger(__name__)
_PUT = "INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"


class SqliteStore:
    def __init__(self, path: Path, tables: Sequence[StateTable[Any]]) -> None:
        """Fill the tables from the file, and lock it against any other process."""
        self._path = path
        self._tables = tables
        self._is_behind = False
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():  # closing any other descriptor of the file would drop this process's lock on it
            path.touch(mode=0o600)
        self._db = sqlite3.connect(path, timeout=0)
        try:
            self._load()
        except (sqlite3.Error, msgspec.DecodeError, SandlatchError) as error:
            self._db.close()
            busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            problem = "another sandlatch is using it; stop that one, or name another `state` file" if busy else error
            raise SandlatchError(f"{path}: {problem}") from None

    def _load(self) -> None:
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > STORE_FORMAT:
            raise SandlatchError(f"this release reads state format {STORE_FORMAT}, not {version}; upgrade sandlatch")
        self._db.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = {_PAGES_A_CHECKPOINT};
            CREATE TABLE IF NOT EXISTS rows (kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key));
            PRAGMA user_version = {STORE_FORMAT};
        """)
        for table in self._tables:
            decode = msgspec.json.Decoder(table.shape).decode
            for key, value in self._db.execute("SELECT key, value FROM rows WHERE kind=? ORDER BY rowid", [table.name]):
                table.put(key, decode(value))
            table.unsaved.clear()

    def save(self) -> None:
        """Write every change in one transaction. A full disk must not stop containment: the next save catches up."""
        changes = [(table.name, key, row) for table in self._tables for key, row in table.unsaved.items()]
        if not changes:
            return
        try:
            with self._db:
                for kind, key, row in changes:
                    if row is None:
                        self._db.execute("DELETE FROM rows WHERE kind = ? AND key = ?", (kind, key))
                    else:
                        self._db.execute(_PUT, (kind, key, msgspec.json.encode(row)))
        except sqlite3.OperationalError as error:
            if not self._is_behind:
                _log.error("%s: %s; carrying on in memory until it can be written", self._path, error)
            self._is_behind = True
            return
        self._is_behind = False
        for table in self._tables:
            table.unsaved.clear()

    def close(self) -> None:
        self.save()
        self._db.close()
