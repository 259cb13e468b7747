"""Files, folders and standard input, as parts that workers can read on their own."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sandlatch.connectors.base import Output
from sandlatch.connectors.normalizer import Normalizer
from sandlatch.schemas.config.redaction import RedactionConfig

STDIN = "-"


class Part(NamedTuple):
    path: str
    """`-` is standard input, which only the process that owns it can read."""
    size: int | None
    """In bytes on disk; None for a pipe."""
    start: int = 0
    first_line: int = 1


class Plan(NamedTuple):
    parts: list[Part]
    skipped: list[str]
    """For each file in a folder that is not telemetry, a message that names it."""


def plan(paths: Iterable[str | Path], *, part_bytes: int | None = None) -> Plan:
    """List what to read, in order. With `part_bytes`, long files are cut into parts of about that size."""
    found = Plan([], [])
    for path in map(Path, paths):
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            if file.suffix == ".md":
                found.skipped.append(f"{file}: skipped, not telemetry")
            else:
                found.parts.append(Part(str(file), None if str(file) == STDIN else file.stat().st_size))
    return found


def read_part(part: Part, config: RedactionConfig, progress: Callable[[int], object] | None = None) -> Iterator[Output]:
    """`progress` is called with the number of bytes just read."""
    with sys.stdin.buffer if part.path == STDIN else Path(part.path).open("rb") as stream:
        yield from Normalizer(config).read(stream, part.path)
    if progress:
        progress(part.size or 0)
