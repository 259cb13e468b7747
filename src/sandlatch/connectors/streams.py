"""Bytes as they were saved, made plain: decompressed, in UTF-8, and in lines of bounded length."""

import codecs
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from sandlatch.connectors import limits
from sandlatch.connectors.base import Unreadable

CHUNK_BYTES = 256 * 1024
HEAD_BYTES = 4096

_FEED_BYTES = 1024  # zstd can make 32 MiB of this much, and has no way to ask for less
_GZIP = b"\x1f\x8b"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or the skippable one that pzstd puts first
_WIDE_ENCODINGS = (
    (re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"), "utf-32"),
    (re.compile(rb"\xff\xfe|\xfe\xff"), "utf-16"),
    (re.compile(rb"(?:[\t-~]\0){4}"), "utf-16-le"),
    (re.compile(rb"(?:\0[\t-~]){4}"), "utf-16-be"),
)


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)  # a pipe hands over what it has, without waiting for a full chunk
    while chunk := read(CHUNK_BYTES):
        yield chunk


def _with_head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= HEAD_BYTES or (start.startswith(b'{"') and b"\n" in start):
            break
    return start[:HEAD_BYTES], chain([start], chunks)


class Content:
    """What a stream holds, decompressed. Damage ends it early, after all that could be recovered."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.damage: Unreadable | None = None
        self.head, self.chunks = _with_head(chunks)
        if self.head.startswith(_GZIP):
            self._decompress("gzip", lambda: zlib.decompressobj(wbits=31), zlib.error)
        elif _ZSTD.match(self.head):
            import zstandard

            self._decompress("zstd", zstandard.ZstdDecompressor().decompressobj, zstandard.ZstdError)

    def _decompress(self, codec: str, new_member: Callable[[], Any], failure: type[Exception]) -> None:
        self.head, self.chunks = _with_head(self._members(self.chunks, codec, new_member, failure))

    def _members(
        self, chunks: Iterator[bytes], codec: str, new_member: Callable[[], Any], failure: type[Exception]
    ) -> Iterator[bytes]:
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
        if encoding := wide_encoding(self.head):
            return (text.encode() for text in codecs.iterdecode(self.chunks, encoding, errors="replace"))
        return self.chunks


def wide_encoding(head: bytes) -> str | None:
    return next((encoding for start, encoding in _WIDE_ENCODINGS if start.match(head)), None)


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


def numbered_lines(chunks: Iterable[bytes], number: int = 1) -> Iterator[tuple[int, bytes]]:
    """A line over the limit is cut just past it, so that it is still seen to be too long but is never held whole."""
    unfinished = bytearray()
    for chunk in chunks:
        first, newline, rest = chunk.partition(b"\n")
        if len(unfinished) <= limits.MAX_LINE_BYTES:
            unfinished += first
        if not newline:
            continue
        yield number, bytes(unfinished)
        whole, newline, last = rest.rpartition(b"\n")
        unfinished = bytearray(last)
        number += 1
        if whole.isspace():  # a flood of blank lines costs next to nothing
            number += whole.count(b"\n") + 1
        elif newline:
            lines = whole.split(b"\n")
            yield from enumerate(lines, number)
            number += len(lines)
    if unfinished:
        yield number, bytes(unfinished)
