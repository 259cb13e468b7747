"""A lake in S3-compatible storage, reached with the usual `AWS_*` settings. The store must be strongly consistent."""

import errno
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, cast

from pyarrow import fs

from sandlatch.lake.layout import LOCKS
from sandlatch.lake.store import Stored
from sandlatch.schemas.errors import SandlatchError

if TYPE_CHECKING:
    import duckdb

LEASE_S = 30.0
"""A claim on the lock that is seen not to change for this long was left by a writer that died."""


class S3Store:
    def __init__(self, location: str) -> None:
        self.root = location.rstrip("/")
        self._prefix = self.root.removeprefix("s3://")
        if not self._prefix or set("@?") & set(self._prefix):
            raise SandlatchError(
                "write the lake as s3://bucket/prefix, and set the endpoint and keys in AWS_* variables"
            )
        self._files = fs.S3FileSystem(
            endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
            background_writes=False,
        )
        self._one_thread = threading.Lock()
        self._renewed_s: float | None = None

    def open(self, path: str) -> IO[bytes]:
        return cast("IO[bytes]", self._files.open_input_file(self._key(path)))

    def write(self, path: str, data: bytes) -> None:
        self._check_lease()
        self._put(path, data)

    def move(self, source: str, target: str) -> None:
        self._check_lease()
        if not self.exists(source):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
        self._files.move(self._key(source), self._key(target))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._key(path))

    def exists(self, path: str) -> bool:
        return bool(self._files.get_file_info(self._key(path)).is_file)

    def walk(self, folder: str) -> list[Stored]:
        found = self._files.get_file_info(fs.FileSelector(self._key(folder), allow_not_found=True, recursive=True))
        start = len(self._prefix) + 1
        return sorted(Stored(file.path[start:], file.size, file.mtime_ns / 1e9) for file in found if file.is_file)

    def serve(self, connection: "duckdb.DuckDBPyConnection") -> None:
        """Let DuckDB read `s3://` through this client, so that it needs no extension and no keys of its own."""
        from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]

        class Files(ArrowFSWrapper):  # type: ignore[misc]
            protocol = "s3"

        connection.register_filesystem(Files(self._files, skip_instance_cache=True))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Write a claim, then list the claims. Of two writers at least one sees the other, and withdraws."""
        claim = f"{LOCKS}/{uuid.uuid4().hex}"
        done = threading.Event()
        with self._one_thread:
            try:
                self._acquire(claim)
                renewer = threading.Thread(target=self._renew, args=(claim, done), daemon=True)
                renewer.start()
                try:
                    yield
                finally:
                    done.set()
                    renewer.join()
            finally:
                self._renewed_s = None
                self.delete(claim)

    def _acquire(self, claim: str) -> None:
        first_seen_s: dict[Stored, float] = {}
        while True:
            self._renewed_s = time.monotonic()
            self._put(claim, b"claimed")
            others = [file for file in self.walk(LOCKS) if file.path != claim]
            if not others:
                return
            self.delete(claim)
            # Only this machine's own clock is read, so the writers' clocks need not agree with the server's.
            now_s = time.monotonic()
            first_seen_s = {file: first_seen_s.get(file, now_s) for file in others}
            for file, seen_s in first_seen_s.items():
                if now_s - seen_s > LEASE_S:
                    self.delete(file.path)
            time.sleep(random.uniform(0.05, 0.5))

    def _renew(self, claim: str, done: threading.Event) -> None:
        while not done.wait(LEASE_S / 6):
            with suppress(OSError):
                self._check_lease()  # a lease that has lapsed may be another's by now
                started_s = time.monotonic()
                self._put(claim, b"claimed")
                self._renewed_s = started_s

    def _check_lease(self) -> None:
        if self._renewed_s is not None and time.monotonic() - self._renewed_s > LEASE_S / 2:
            raise OSError(errno.ETIMEDOUT, "this writer stalled and may have lost the lake's lock")

    def _put(self, path: str, data: bytes) -> None:
        with self._files.open_output_stream(self._key(path), compression=None) as file:
            file.write(data)

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".rstrip("/")
