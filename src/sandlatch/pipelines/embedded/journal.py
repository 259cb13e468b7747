"""The log of what has arrived, from which a restart recovers all that the last checkpoint does not cover.

It is a folder of numbered segments. Each starts with a line that gives the format's version. Every other line is a
letter for the kind of record, its time of arrival, and its JSON.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from sandlatch.connectors.base import Output
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event, decode_event, encode
from sandlatch.schemas.event_runs import EventRun, decode_run
from sandlatch.schemas.reject import Reject, decode_reject
from sandlatch.segments import Segments

log = logging.getLogger(__name__)

JOURNAL_VERSION = 2
"""Version 1 is the same without runs."""

_SLOW_TO_READ_BYTES = 16 << 20
_TITLE = b"sandlatch journal "
_LETTERS = {Event: b"e", EventRun: b"n", Binding: b"b", Sighting: b"s", Reject: b"r"}
_DECODERS: dict[bytes, Callable[[bytes], Output]] = {
    b"e": decode_event,
    b"n": decode_run,
    b"b": Binding.model_validate_json,
    b"s": msgspec.json.Decoder(Sighting).decode,
    b"r": decode_reject,
}


class JournalEntry(NamedTuple):
    segment: int
    arrival_ns: int
    record: Output


def line_of(record: Output, arrival_ns: int) -> tuple[bytes, ...]:
    """In parts, so that JSON, which may be long, is copied only by the thread that writes it."""
    data = record.encode() if type(record) is Binding else encode(record)
    return b"%b %d " % (_LETTERS[type(record)], arrival_ns), data, b"\n"


def parse_line(line: bytes) -> tuple[int, Output]:
    letter, arrival_ns, data = line.split(b" ", 2)
    return int(arrival_ns), _DECODERS[letter](data)


class Journal:
    def __init__(self, folder: Path, first_segment: int) -> None:
        self._segments = Segments(folder, ".log")
        self._latest_ns = dict.fromkeys(self._segments.sizes, 0)
        """The last arrival in each segment. No event in it settles later than that."""
        self.segment = max(first_segment, max(self._latest_ns, default=0) + 1)
        self._unwritten: deque[tuple[int, list[bytes], int]] = deque()
        self._bytes_in = self._bytes_out = 0
        self._writer = ThreadPoolExecutor(1, "journal")

    @property
    def unwritten_bytes(self) -> int:
        return self._bytes_in - self._bytes_out

    def entries(self) -> Iterator[JournalEntry]:
        """What earlier runs left. Read it to the end before anything is discarded."""
        if (size := sum(self._segments.sizes.values())) > _SLOW_TO_READ_BYTES:
            log.info("processing the last run's %d MiB of journal; nothing listens until that is done", size >> 20)
        for segment in sorted(self._latest_ns):
            for arrival_ns, record in _read(self._segments.path(segment)):
                self._latest_ns[segment] = max(self._latest_ns[segment], arrival_ns)
                yield JournalEntry(segment, arrival_ns, record)

    def append(self, records: Sequence[Output], arrival_ns: int) -> None:
        parts = [part for record in records for part in line_of(record, arrival_ns)]
        self._latest_ns[self.segment] = max(self._latest_ns.get(self.segment, 0), arrival_ns)
        self._unwritten.append((self.segment, parts, size := sum(map(len, parts))))
        self._bytes_in += size

    async def sync(self) -> None:
        """Put all that was appended on disk. Callers share a write. After an OSError the next call tries again."""
        if self._unwritten:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._write)

    def rotate(self) -> int:
        self.segment += 1
        return self.segment

    async def discard(self, before_segment: int, watermark_ns: int) -> None:
        """Delete the segments that a checkpoint has made needless."""
        for segment, latest_ns in list(self._latest_ns.items()):
            if segment < before_segment and latest_ns <= watermark_ns:
                await asyncio.get_running_loop().run_in_executor(self._writer, self._segments.delete, segment)
                del self._latest_ns[segment]

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self) -> None:
        """Pieces leave the queue only once they are on disk, so an empty queue means that everything is."""
        pieces = list(self._unwritten)
        for segment in dict.fromkeys(segment for segment, _, _ in pieces):
            batch = [parts for each, parts, _ in pieces if each == segment]
            title = b"" if segment in self._segments.sizes else b"%b%d\n" % (_TITLE, JOURNAL_VERSION)
            self._segments.append(segment, b"".join(chain([title], *batch)))
            for _ in batch:
                self._bytes_out += self._unwritten.popleft()[2]


def _read(path: Path) -> Iterator[tuple[int, Output]]:
    with path.open("rb") as file:
        version = file.readline().removeprefix(_TITLE).strip()
        if version.isdigit() and int(version) > JOURNAL_VERSION:
            raise SandlatchError(
                f"{path}: this release reads journal format {JOURNAL_VERSION}, not {int(version)}; upgrade sandlatch"
            )
        for number, line in enumerate(file, 2):
            try:
                if line.endswith(b"\n"):  # half a line was never acknowledged
                    yield parse_line(line)
            except (ValueError, KeyError, OverflowError):
                log.warning("%s, line %d: damaged, and skipped", path, number)
