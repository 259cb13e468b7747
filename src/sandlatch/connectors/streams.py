"""Decompresses byte streams, converts them to UTF-8, and splits them into lines of bounded length."""

import codecs
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from sandlatch.connectors import limits
from sandlatch.connectors.base import Unreadable

CHUNK_BYTES = 256 * 1024
HEAD_BYTES = 4096
_BLOCK_BYTES = 64 * 1024
_FEED_BYTES = 1024  # zstd can make 32 MiB of this much, and has no way to ask for less
GZIP_MAGIC = b"\x1f\x8b"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or the skippable one that pzstd puts first
_WINDOW_BITS = {"gzip": 31, "deflate": 15}
_HOLE = re.compile(rb"\A\0{4,}")
"""The zeros that a writer without O_APPEND leaves at the start of a file that was truncated under it."""


def chunks_of(stream: BinaryIO, size: int = sys.maxsize) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)  # a pipe hands over what it has, without waiting for a full chunk
    while chunk := read(min(size, CHUNK_BYTES)):
        size -= len(chunk)
        yield chunk


def _with_head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= HEAD_BYTES or (start.startswith(b'{"') and b"\n" in start):
            break
    return start[:HEAD_BYTES], chain([start], chunks)


class Content:
    """A stream's bytes, decompressed. Damage ends `chunks` early, after all that could be recovered."""

    def __init__(self, chunks: Iterator[bytes], codec: str | None = None) -> None:
        """With no `codec`, gzip and zstd are recognised by their first bytes."""
        self.damage: Unreadable | None = None
        self.head, self.chunks = _with_head(chunks)
        if codec := codec or _codec_of(self.head):
            self.head, self.chunks = _with_head(self._decompressed(self.chunks, codec))

    def _decompressed(self, chunks: Iterator[bytes], codec: str) -> Iterator[bytes]:
        new_member, failure = _decompressor(codec)
        member, taken, made = None, 0, 0
        for feed in _slices(chunks, _FEED_BYTES):
            taken += len(feed)
            while feed := feed if member else feed.lstrip(b"\0"):  # tar and dd pad with zeros
                member = member or new_member()
                try:
                    plain = member.decompress(feed)
                except failure:
                    self.damage = Unreadable(f"byte {taken - len(feed)}", f"the {codec} data is damaged from here on")
                    return
                made += len(plain)
                yield from _slices([plain], CHUNK_BYTES)
                member, feed = (None, member.unused_data) if member.eof else (member, b"")
            if made > max(limits.FREE_DECOMPRESSED_BYTES, taken * limits.MAX_EXPANSION):
                reason = f"the {codec} data expands more than {limits.MAX_EXPANSION} times; the rest is not read"
                self.damage = Unreadable(f"byte {taken}", reason)
                return
        if member:
            self.damage = Unreadable(f"byte {taken}", f"the {codec} data is cut short")

    def as_stream(self) -> BinaryIO:
        return io.BufferedReader(_ChunkReader(self.chunks), CHUNK_BYTES)

    def as_utf8(self) -> Iterator[bytes]:
        if (encoding := encoding_of(self.head)) == "utf-8":
            return self.chunks
        return (text.encode() for text in codecs.iterdecode(self.chunks, encoding, errors="replace"))


def encoding_of(head: bytes) -> str:
    return json.detect_encoding(_HOLE.sub(b"", head))


def _codec_of(head: bytes) -> str | None:
    return "gzip" if head.startswith(GZIP_MAGIC) else "zstd" if _ZSTD.match(head) else None


def _decompressor(codec: str) -> tuple[Callable[[], Any], type[Exception]]:
    if codec in _WINDOW_BITS:
        return partial(zlib.decompressobj, _WINDOW_BITS[codec]), zlib.error
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj, zstandard.ZstdError


def _slices(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    return (chunk[start : start + size] for chunk in chunks for start in range(0, len(chunk), size))


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class LineSplitter:
    """Splits chunks into numbered lines.

    A line over the limit is cut just past it, so that it is still seen to be too long but is never held whole.
    """

    def __init__(self, count: int = 0) -> None:
        self.count = count
        """How many lines have ended."""
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[int, bytes]]:
        first, newline, rest = chunk.partition(b"\n")
        if len(self.unfinished) <= limits.MAX_LINE_BYTES:
            self.unfinished += first
        if not newline:
            return
        whole = rest[: (end := rest.rfind(b"\n") + 1)]
        number, line, self.unfinished = self.count + 1, bytes(self.unfinished), bytearray(rest[end:])
        # A flood of blank lines costs next to nothing. `readlines` is several times as fast as `split` on long ones.
        lines = [] if whole.isspace() else [each[:-1] for each in io.BytesIO(whole).readlines()]
        self.count = number + (len(lines) or whole.count(b"\n"))
        yield number, line
        yield from enumerate(lines, number + 1)

    def flush(self) -> list[tuple[int, bytes]]:
        """Take the last line, if there is one with no newline."""
        line, self.unfinished = bytes(self.unfinished), bytearray()
        return [(self.count + 1, line)] if line else []


def numbered_lines(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    splitter = LineSplitter()
    for chunk in chunks:
        yield from splitter.feed(chunk)
    yield from splitter.flush()


class LineNumbers:
    """Finds the line number at a file offset. Only a reject needs one, so nothing is counted until then."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._at_blocks = [1]

    def at(self, offset: int) -> int:
        block, rest = divmod(offset, _BLOCK_BYTES)
        while len(self._at_blocks) <= block:
            self._at_blocks.append(self._at_blocks[-1] + self._breaks(len(self._at_blocks) - 1, _BLOCK_BYTES))
        return self._at_blocks[block] + self._breaks(block, rest)

    def _breaks(self, block: int, size: int) -> int:
        return os.pread(self._descriptor, size, block * _BLOCK_BYTES).count(b"\n")
