"""Compiled rule files on disk, since importing pySigma and parsing a few hundred rules takes seconds.

An entry is named for everything that went into it, this package's source included, so it is never stale and one from
another release is never read. A cache that is missing, damaged or read-only costs only time.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec

from sandlatch.detections.rules.compiled import Compiled
from sandlatch.schemas import event, objects
from sandlatch.schemas.config.paths import cache_folder
from sandlatch.schemas.uids import canonical, uid_of_bytes

_DIGEST_BYTES = 32
_decode = msgspec.msgpack.Decoder(list[Compiled]).decode


@cache
def _compiler_version() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(event.__file__), Path(objects.__file__)]
    return uid_of_bytes(b"".join(source.read_bytes() for source in sources))


def compiled(content: bytes, stem: str, placeholders: Mapping[str, Sequence[str]]) -> list[Compiled]:
    """Raises RuleError."""
    key = uid_of_bytes(canonical(stem, placeholders if b"%" in content else None) + content)
    path = None
    with suppress(OSError, RuntimeError, msgspec.DecodeError):  # RuntimeError: this user has no home
        path = cache_folder() / "rules" / _compiler_version() / key
        stored = path.read_bytes()
        if sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return _decode(stored[_DIGEST_BYTES:])

    from sandlatch.detections.rules.compiler import compile_file

    entries = compile_file(content, stem, placeholders)
    if path is not None:
        with suppress(OSError, OverflowError):
            _store(path, msgspec.msgpack.encode(entries))
    return entries


def _store(path: Path, body: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(sha256(body).digest() + body)
    partial.replace(path)
