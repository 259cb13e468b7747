"""Splits files, folders and standard input into parts that workers can read independently."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sandlatch.connectors import limits, sensors
from sandlatch.connectors.base import Output, Unreadable
from sandlatch.connectors.decoder import Decoder, is_telemetry
from sandlatch.connectors.framing import plain_object
from sandlatch.connectors.normalizer import Normalizer
from sandlatch.connectors.redaction.redactor import without_secrets
from sandlatch.connectors.streams import CHUNK_BYTES, LineNumbers, chunks_of
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.reject import Reject

STDIN = "-"

_RECORDS_SAMPLED = 10_000
_ERRORS_SHOWN = 5
_LINES_SAMPLED = 16
_SIGNATURE_BYTES = 16
_DOCUMENT_SUFFIXES = frozenset({".md", ".rst", ".adoc", ".html"})
_FORMATS = (
    "Tetragon, Hubble, Falco, SecCheck, pcap, OTLP, LiteLLM, Envoy AI Gateway, Inspect, "
    "Claude Code's and Codex's transcripts, OCSF and bindings"
)


class Part(NamedTuple):
    path: str
    """`-` is standard input, which only the process that owns it can read."""
    size: int | None
    """In bytes on disk, when it was planned; None for a pipe."""
    start: int = 0
    last: bool = True
    """The last part of a file reads to its end, so that a file that is still growing is not cut in a record."""


Progress = Callable[[int], object]
Indexer = Callable[[BinaryIO, int], Iterator[bytes]]
"""Indexes a stream from its position up to an offset, and yields the bytes that must be normalised now."""


class InputPlan(NamedTuple):
    parts: list[Part]
    skipped: list[str]
    """For each file in a folder that is not telemetry, a message that names it."""


def plan(paths: Iterable[str | Path], *, part_bytes: int | None = None) -> InputPlan:
    """List what to read, in order. With `part_bytes`, long files are cut into parts of about that size.

    Raises SandlatchError for a path that holds nothing readable, before any work is done on the others.
    """
    found = InputPlan([], [])
    for given in map(str, paths):
        path = Path(given)
        try:
            if given != STDIN and path.is_dir():
                _plan_folder(path, part_bytes, found)
            elif given != STDIN and path.is_file():
                _check_readable(path)
                found.parts.extend(_parts(path, part_bytes))
            else:
                if given != STDIN:
                    path.stat()
                found.parts.append(Part(given, None))
        except OSError as error:
            raise SandlatchError(f"{error.filename or given}: {error.strerror}") from None
    return found


def read_part(
    part: Part,
    config: RedactionConfig,
    progress: Progress | None = None,
    indexer: Indexer | None = None,
    *,
    in_runs: bool = False,
) -> Iterator[Output]:
    """Normalise one part. `progress` is called with the number of bytes just read from disk."""
    with nullcontext(sys.stdin.buffer) if part.path == STDIN else Path(part.path).open("rb", CHUNK_BYTES) as stream:
        lines_before = cache(lambda: LineNumbers(stream.fileno()).at(part.start) - 1 if part.start else 0)
        normalizer = Normalizer(config, line_number=lambda number: lines_before() + number)
        outputs = normalizer.read_chunks(_chunks(part, stream, progress or int, indexer), part.path, in_runs=in_runs)
        yield from _require_readable(outputs, part.path) if part.size is None else outputs


def _chunks(part: Part, stream: BinaryIO, progress: Progress, indexer: Indexer | None) -> Iterator[bytes]:
    start, end = part.start, part.start + (part.size or 0)
    if start:
        stream.seek(start)
    if indexer is not None:
        yield from indexer(stream, end)
        start = stream.tell()
        progress(start - part.start)
    for chunk in chunks_of(stream, sys.maxsize if part.last else end - start):
        yield chunk
        progress(len(chunk))


def _require_readable(outputs: Iterator[Output], name: str) -> Iterator[Output]:
    """Raise if a pipe gave only rejects. An empty one is no error: a filter may have matched nothing."""
    kinds = set()
    for output in outputs:
        kinds.add(type(output))
        yield output
    if kinds == {Reject}:
        raise SandlatchError(f"{name}: nothing readable; sandlatch reads {_FORMATS}")


def _check_readable(path: Path) -> None:
    decoder = Decoder()
    errors: list[str] = []
    with path.open("rb") as stream:
        for item in islice(decoder.stream(chunks_of(stream)), limits.MAX_REJECTS_IN_A_ROW):
            if not isinstance(item, Unreadable):
                return
            if len(errors) < (_ERRORS_SHOWN if decoder.recognised else 1):
                errors.append(f"{path}, {item.position}: {without_secrets(item.reason)}")
    if decoder.recognised and not errors:  # such as a capture of no packets
        return
    why = "every record was rejected" if decoder.recognised else f"sandlatch reads {_FORMATS}"
    raise SandlatchError("\n".join([*errors, f"{path}: nothing readable; {why if errors else 'it holds no records'}"]))


def _plan_folder(folder: Path, part_bytes: int | None, found: InputPlan) -> None:
    planned = len(found.parts)
    for path in _files_under(folder):
        if path.is_file() and _holds_telemetry(path):
            found.parts.extend(_parts(path, part_bytes))
        else:
            found.skipped.append(f"{path}: skipped, {'a link to a folder' if path.is_dir() else 'not telemetry'}")
    if len(found.parts) == planned:
        raise SandlatchError("\n".join([*found.skipped, f"{folder}: no telemetry here; sandlatch reads {_FORMATS}"]))


def _files_under(folder: Path) -> Iterator[Path]:
    """List files recursively, without following links: they can loop, and Kubernetes volumes link each file twice."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.is_dir(follow_symlinks=False):
            yield Path(entry.path)
        elif entry.name != ".git" and not entry.name.startswith(".."):
            yield from _files_under(Path(entry.path))


def _holds_telemetry(path: Path) -> bool:
    # A manual may quote a record, so a file that is named like one must begin with a record.
    sample_size = 1 if path.suffix.lower() in _DOCUMENT_SUFFIXES else _RECORDS_SAMPLED
    with path.open("rb") as stream:
        if sample_size == 1 and not stream.peek().lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            return False  # its heading would pass for a comment
        return is_telemetry(chunks_of(stream), sample_size)


def _parts(path: Path, part_bytes: int | None) -> Iterator[Part]:
    name, size = str(path.absolute() if str(path) == STDIN else path), path.stat().st_size
    start = 0
    if part_bytes and size > part_bytes:
        with path.open("rb") as stream:
            for cut in _split_offsets(stream, size, part_bytes):
                yield Part(name, cut - start, start, last=False)
                start = cut
    yield Part(name, size - start, start)


def _split_offsets(stream: BinaryIO, size: int, part_bytes: int) -> list[int]:
    """Offsets at which a file of one-line, self-contained sensor records can be split."""
    mappers = [make() for make in sensors.MAPPERS]

    def next_line_is_record() -> bool:
        line = stream.readline(limits.MIB)
        record = plain_object(line) if line.startswith(b"{") else None
        return record is not None and any(mapper.recognises(record) for mapper in mappers)

    # A capture or a stored gzip block can hold plain lines after its header.
    starts_as_text = stream.read(_SIGNATURE_BYTES).decode("latin-1").isprintable()
    if not starts_as_text or sum(next_line_is_record() for _ in range(_LINES_SAMPLED)) <= _LINES_SAMPLED // 2:
        return []
    cuts = set()
    for offset in range(part_bytes, size, part_bytes):
        stream.seek(offset)
        if stream.readline(limits.MIB).endswith(b"\n") and next_line_is_record():
            cut = stream.tell()
            if next_line_is_record():
                cuts.add(cut)
    return sorted(cuts)
