"""Inspect AI's `.eval` files: a ZIP with a header and one JSON member for each sample."""

import copy
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from sandlatch.connectors.base import Draft, Unreadable
from sandlatch.connectors.gateways.inspect_log import InspectMapper
from sandlatch.connectors.gateways.values import Json, mapping
from sandlatch.schemas.errors import BadRecordError

MAX_MEMBER_BYTES = 256 * 2**20
MAX_PIPED_BYTES = 512 * 2**20
"""A ZIP's index is at its end, so a pipe is held in memory: on disk it would be stored unredacted."""
_MAX_RATIO = 1000
_ZSTD = 93
_HEADERS = ("header.json", "_journal/start.json")  # a run that did not finish has only the second
_FIRST_MEMBERS = (b"_journal/", b"header.json", b"samples/", b"summaries.json", b"reductions.json")
_FIRST_NAME_OFFSET = 30
# What zipfile raises on damaged input. RuntimeError covers encrypted members, and JSON that is nested too deep.
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, OSError, OverflowError, RuntimeError)


class InspectArchiveReader:
    def __init__(self) -> None:
        self._mapper = InspectMapper()

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PK\x03\x04") and head.startswith(_FIRST_MEMBERS, _FIRST_NAME_OFFSET)

    def read(self, stream: BinaryIO) -> Iterator[Draft | Unreadable]:
        try:
            archive = _Archive(stream)
            evaluation = archive.evaluation()
        except _DAMAGE as error:
            yield Unreadable("byte 0", f"the Inspect archive cannot be read: {error}")
            return
        for name in archive.samples():
            try:
                sample = archive.member(name)
            except _DAMAGE as error:
                yield Unreadable(name[:200], str(error) or "the member was cut short")
            else:
                yield from self._mapper.map_sample(evaluation, sample, name[:200])


class _Archive:
    def __init__(self, stream: BinaryIO) -> None:
        if not stream.seekable():
            data = stream.read(MAX_PIPED_BYTES + 1)
            if len(data) > MAX_PIPED_BYTES:
                raise BadRecordError(f"it is over {MAX_PIPED_BYTES >> 20} MiB; split the evaluation into smaller logs")
            stream = io.BytesIO(data)
        self._budget_bytes = max(MAX_MEMBER_BYTES, _MAX_RATIO * stream.seek(0, io.SEEK_END))
        self._zip = zipfile.ZipFile(stream)
        self._names = dict.fromkeys(self._zip.namelist())  # a rewritten sample is appended, and the last one counts

    def evaluation(self) -> Json:
        name = next((name for name in _HEADERS if name in self._names), None)
        if name is None:
            raise BadRecordError("it has no header.json")
        return mapping(mapping(self.member(name), name).get("eval"), "eval")

    def samples(self) -> list[str]:
        return [name for name in self._names if name.startswith("samples/") and name.endswith(".json")]

    def member(self, name: str) -> object:
        info = self._zip.getinfo(name)
        if info.file_size > min(MAX_MEMBER_BYTES, self._budget_bytes):
            raise BadRecordError(f"the member expands to {info.file_size} bytes, which is over the limit")
        self._budget_bytes -= info.file_size
        # No more than the declared size is ever inflated, so a size that lies fails the checksum.
        if info.compress_type == _ZSTD:
            data = self._zstd_member(info)
        elif info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with self._zip.open(info) as member:
                data = member.read(info.file_size)
        else:
            raise BadRecordError(f"compression method {info.compress_type} is neither deflate nor zstd")
        return json.loads(data)  # not msgspec, which refuses the NaN that Inspect writes for a missing score

    def _zstd_member(self, info: zipfile.ZipInfo) -> bytes:
        """zipfile has no zstd before Python 3.14, so it is asked for the member's bytes as if they were stored."""
        import zstandard

        stored = copy.copy(info)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
        del stored.CRC  # which is of the expanded bytes
        try:
            with self._zip.open(stored) as raw:
                data = zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True).read(info.file_size)
        except zstandard.ZstdError as error:
            raise BadRecordError(str(error)) from None
        if zlib.crc32(data) != info.CRC:
            raise BadRecordError("the member fails its checksum")
        return data
