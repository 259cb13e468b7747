"""Detects formats by content, and dispatches each record to its connector. Drafts are not redacted yet."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from pydantic import ValidationError

from sandlatch.connectors import gateways, limits, sensors
from sandlatch.connectors.base import Draft, RecordMapper, StreamReader, Unreadable
from sandlatch.connectors.framing import Framer, JsonFrame, lone_object, plain_object
from sandlatch.connectors.gateways.transcripts import CodexTranscriptMapper
from sandlatch.connectors.ocsf import OcsfMapper
from sandlatch.connectors.packets.dissector import CaptureReader
from sandlatch.connectors.sensors.seccheck import SecCheckReader, SecCheckStream
from sandlatch.connectors.sensors.seccheck.packing import RunPacker
from sandlatch.connectors.streams import Content, numbered_lines
from sandlatch.connectors.wrappers import Unwrapper, is_log_record, may_be_wrapper
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.errors import BadRecordError
from sandlatch.schemas.event_runs import EventRun
from sandlatch.schemas.typed import problems

Decoded = Draft | Unreadable | Binding | EventRun

_MAPPERS = (OcsfMapper, *sensors.MAPPERS, *gateways.MAPPERS)
_READERS = (*sensors.READERS, CaptureReader, *gateways.READERS)
_MAX_FAST_PATH_BYTES = 2 * limits.MAX_VALUES
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def reason_for(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(problems(error))
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if isinstance(error, ValueError):
        return str(error)
    return f"a field is missing or has the wrong type ({type(error).__name__}: {error})"


def is_telemetry(chunks: Iterator[bytes], sample_size: int) -> bool:
    """Whether a stream is in a known binary format, or one of its first records is in a known format."""
    if _reader_for(content := Content(chunks)):
        return True
    decoder = Decoder()
    items = islice(decoder.lines(numbered_lines(content.as_utf8())), sample_size)
    return any(decoder.recognised for _ in items) or decoder.recognised


def _reader_for(content: Content) -> StreamReader | None:
    return next((reader for make in _READERS if (reader := make()).recognises(content.head)), None)


class Decoder:
    def __init__(self, *, bindings: bool = True, line_number: Callable[[int], int] = int) -> None:
        """`line_number` turns the number that a line comes with into the one that it has in its file."""
        self.recognised = False
        """Whether anything so far was in a known format, even if it could not be read."""
        self._accepts_bindings = bindings
        self._line_number = line_number
        self._mappers: list[RecordMapper] = [make() for make in _MAPPERS]
        self._codex = next(mapper for mapper in self._mappers if isinstance(mapper, CodexTranscriptMapper))
        self._mapper: RecordMapper | None = None
        self._map_line: Callable[[bytes], Iterable[Draft] | None] | None = None
        self._unwrapper = Unwrapper()
        self._framer = Framer()
        self._label = ""
        self._line, self._item = 0, 1

    @property
    def position(self) -> str:
        """The position at which the latest record began."""
        place = self._label or f"line {self._line_number(self._line)}"
        return place if self._item == 1 else f"{place}, item {self._item}"

    def stream(
        self, chunks: Iterator[bytes], new_packer: Callable[[SecCheckStream], RunPacker] | None = None
    ) -> Iterator[Decoded]:
        """Decode a stream of any format. With `new_packer`, a SecCheck recording's bulk comes as finished runs."""
        content = Content(chunks)
        if reader := _reader_for(content):
            self.recognised = True
            if new_packer is not None and isinstance(reader, SecCheckReader):
                yield from self._binary(reader.read_runs(content.as_stream(), new_packer))
            else:
                yield from self._binary(reader.read(content.as_stream()))
        else:
            yield from self.lines(numbered_lines(content.as_utf8()))
        if content.damage:
            yield content.damage

    def lines(self, numbered: Iterable[tuple[int, bytes]]) -> Iterator[Decoded]:
        self._label = ""
        for number, line in numbered:
            drafts = self._fast_path(number, line)
            yield from self._general_path(number, line) if drafts is None else drafts
        for number, line in self._unwrapper.flush():
            yield from self._unwrapped(number, line)
        yield from self._records(self._framer.flush())

    def message(self, data: bytes, position: str, file: str = "") -> Iterable[Decoded]:
        """Decode a message of whole records. Only a container runtime's partial lines carry over to the next.

        `file` tells apart the files of a source that follows several at once.
        """
        self._label, self._codex.file = position, file
        drafts = self._fast_path(1, data)
        return self._message_lines(data) if drafts is None else drafts

    def _message_lines(self, data: bytes) -> Iterator[Decoded]:
        label, several = self._label, b"\n" in data.strip()
        for number, line in numbered_lines([data]):
            self._label = f"{label}, line {number}" if several else label
            drafts = self._fast_path(number, line) if several else None
            yield from self._general_path(number, line) if drafts is None else drafts
        yield from self._records(self._framer.flush())

    def _binary(self, items: Iterator[Decoded]) -> Iterator[Decoded]:
        self._item = 1
        count = 0
        try:
            for item in items:
                count += item.size if isinstance(item, EventRun) else 1
                self._label = f"record {count}"
                yield item
        except OSError:
            raise
        except Exception as error:
            yield Unreadable(f"record {count + 1}", f"{reason_for(error)}; the rest is not read")

    def _fast_path(self, number: int, line: bytes) -> list[Draft] | None:
        """Try the previous record's mapper on a line, if it can map one without building a dict."""
        if self._map_line is None or self._framer.document or len(line) > _MAX_FAST_PATH_BYTES:
            return None
        self._line, self._item = number, 1
        try:
            drafts = self._map_line(line)
            return None if drafts is None else list(drafts)
        except Exception:  # the general path meets the same fault, and reports it
            return None

    def _general_path(self, number: int, line: bytes) -> Iterable[Decoded]:
        if (record := self._whole_record(line)) is not None and not may_be_wrapper(record):
            return self._records([JsonFrame(number, record, line)])
        unwrapped = (number, line) if len(line) > limits.MAX_LINE_BYTES else self._unwrapper.unwrap(number, line)
        return self._unwrapped(*unwrapped) if unwrapped else ()

    def _unwrapped(self, number: int, line: bytes) -> Iterable[Decoded]:
        if (record := self._whole_record(line)) is not None:
            return self._records([JsonFrame(number, record, line)])
        if texts := self._whole_array(line):
            frames = (
                JsonFrame(number, lone_object(text), text, item) for item, text in enumerate(map(bytes, texts), 1)
            )
            return self._records(frames)
        return self._records(self._framer.feed(number, line))

    def _whole_array(self, line: bytes) -> list[msgspec.Raw]:
        """The objects in a line that is one well-formed array of them, as LiteLLM's batches are. Otherwise none."""
        if not line.startswith(b'[{"') or self._framer.document or len(line) > limits.MAX_LINE_BYTES:
            return []
        try:
            texts = _split_array(line) if line.count(b",") <= limits.MAX_VALUES else []
        except (ValueError, RecursionError):
            return []
        return texts if all(memoryview(text)[0] == ord("{") for text in texts) else []

    def _whole_record(self, line: bytes) -> dict[str, Any] | None:
        possible = line.startswith(b"{") and not self._framer.document and len(line) <= limits.MAX_LINE_BYTES
        return plain_object(line) if possible else None

    def _records(self, frames: Iterable[JsonFrame]) -> Iterator[Decoded]:
        for frame in frames:
            self._line, self._item, record = frame.line, frame.item, frame.record
            try:
                if isinstance(record, str):
                    raise BadRecordError(record)
                if "binding" in record or "Binding" in record or "BINDING" in record:
                    yield self._binding(record)
                elif mapper := self._mapper_of(record):
                    self.recognised = True
                    yield from map(self._with_position, mapper.map(record))
                elif not frame.salvaged and not is_log_record(record):
                    hint = '; a binding needs "binding": 1' if "workload" in record else ""
                    raise BadRecordError(f"not a record of any known sensor{hint}")
            except Exception as error:  # no record, however odd, may stop the ones after it
                yield Unreadable(self.position, reason_for(error), frame.text[: limits.EXCERPT_BYTES])

    def _mapper_of(self, record: dict[str, Any]) -> RecordMapper | None:
        """The previous record's mapper is asked first."""
        if self._mapper is None or not self._mapper.recognises(record):
            self._mapper = next((mapper for mapper in self._mappers if mapper.recognises(record)), None)
            self._map_line = getattr(self._mapper, "map_line", None)
        return self._mapper

    def _with_position(self, item: Draft | Unreadable) -> Draft | Unreadable:
        """Prefix a mapper's position, which is relative to its record, with the record's own."""
        if isinstance(item, Unreadable):
            return item._replace(position=f"{self.position}, {item.position}" if item.position else self.position)
        return item

    def _binding(self, record: dict[str, Any]) -> Binding:
        self.recognised = True
        if not self._accepts_bindings:
            raise BadRecordError("a sensor's source cannot bind workloads; send bindings to a source of their own")
        return Binding.model_validate(record)
