"""Finds the JSON objects in lines of text, however they are laid out.

The brackets and commas of a top-level array are treated as spacing. So JSON lines, arrays, and concatenated or
pretty-printed objects are all one format, and a long array is read an element at a time.
Comments between objects are spacing too. Inside one, they and trailing commas are allowed only in a binding.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from sandlatch.connectors import limits
from sandlatch.connectors.wrappers import is_log_line
from sandlatch.schemas.loose_json import COMMENT, STRING, STRINGS_AND_COMMENTS, strict_json, without_lone_surrogates

_BINDING_KEY = re.compile(r'"binding"\s*+:', re.IGNORECASE)
_BRACES = re.compile(STRING + r"|[{}]")
_SPACING = re.compile(rf"(?:[\s,\]\x00\x1a\x1e\ufeff]++|null|\[(?!\s*+\[)|{COMMENT})*+")
_OPENING = re.compile(rb"[\s\x00\x1e]*+(?:[\[,]\s*+)?\{")
_NEXT_OBJECT = re.compile(r'(?<!:)(?<!: )\{\s*+"')
_MAX_TYPED_CHARACTERS = limits.MIB
_OTHER_QUOTES = tuple("'\u2018\u201c\u201d\u201e")

_decode_at = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class JsonFrame(NamedTuple):
    line: int
    record: dict[str, Any] | str
    """An object, or the reason why there is none."""
    text: bytes
    item: int = 1
    """Which of the values that start on this line it is."""
    salvaged: bool = False
    """Found after a syntax error, so it may be only a piece of the broken record."""


class Framer:
    """Collects the lines of an object until its braces close, or until a line can only be the start of another."""

    def __init__(self) -> None:
        self.document = bytearray()
        self._first_line = self._last_line = self._indent = self._depth = 0
        self._indented = self._wants_value = False

    def feed(self, number: int, line: bytes) -> Iterator[JsonFrame]:
        if len(line) > limits.MAX_LINE_BYTES:
            yield from self.flush()
            yield JsonFrame(number, f"the line is longer than {limits.MAX_LINE_BYTES // limits.MIB} MiB", line)
            return
        text = line.lstrip()
        if not text or is_log_line(line) or (text.startswith((b"#", b"//", b"```")) and b"\r" not in text):
            return
        indent = len(line) - len(text)
        opens = _OPENING.match(text) is not None
        if self.document and opens and indent <= self._indent and (self._indented or not self._wants_value):
            yield from self.flush()
        if not self.document:
            if not opens:
                yield from _parse(number, line)
                return
            self._first_line, self._last_line, self._indent, self._depth = number, number, indent, 0
            self._indented = False
        self._add(number, line, indent)
        if self._depth <= 0:
            yield from self.flush()

    def _add(self, number: int, line: bytes, indent: int) -> None:
        if len(self.document) <= limits.MAX_DOCUMENT_BYTES:
            # Lines that were skipped stay as blank ones, so that positions inside the document are right.
            self.document += b"\n" * min(number - self._last_line, limits.MIB) + line
        self._last_line = number
        self._indented |= indent > self._indent
        self._wants_value = line.rstrip().endswith((b"[", b",", b":"))
        if b"{" in line or b"}" in line:
            bare = "" if _too_many_values(line) else STRINGS_AND_COMMENTS.sub("", line.decode("latin-1"))
            self._depth += bare.count("{") - bare.count("}")

    def flush(self) -> Iterator[JsonFrame]:
        document, self.document = bytes(self.document), bytearray()
        number = self._first_line
        if len(document) > limits.MAX_DOCUMENT_BYTES:
            reason = f"the document is larger than {limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
            yield JsonFrame(number, reason, document)
        elif (record := plain_object(document.rstrip(b", \t\r"))) is not None:
            yield JsonFrame(number, record, document)
        elif document:
            # A record cut short after `[` or `:` took the next ones for its values. Give each its own chance.
            start = 0
            for cut in re.finditer(rb"\n(?=[ \t]{0,%d}\{)|\Z" % min(self._indent, 64), document):
                yield from _parse(number, document[start : cut.start()])
                number += document.count(b"\n", start, cut.end())
                start = cut.end()


def _too_many_values(text: bytes) -> bool:
    if len(text) <= 2 * limits.MAX_VALUES:
        return False
    values, string_marks = sum(map(text.count, (b",", b"[", b"{"))), sum(map(text.count, (b'"', b"\\")))
    return max(values, string_marks // 4) > limits.MAX_VALUES


def plain_object(text: bytes) -> dict[str, Any] | None:
    """Parse text that is exactly one well-formed object, or return None. This is the fast path."""
    try:
        return None if _too_many_values(text) else decode_object(text)
    except (ValueError, RecursionError):
        return None


def lone_object(text: bytes) -> dict[str, Any] | str:
    """Parse a body that must be one object, as leniently as a file. Returns the reason if it is not one."""
    if (record := plain_object(text)) is not None:
        return record
    first, second = (*islice(_parse(1, text), 2), None, None)[:2]
    if first is None or (second is not None and isinstance(first.record, dict)):
        return "not one JSON object"
    return first.record


def _parse(number: int, data: bytes) -> Iterator[JsonFrame]:
    if _too_many_values(data):
        yield JsonFrame(number, f"more than {limits.MAX_VALUES:,} values in one line or document", data)
        return
    # Sensors copy bytes from workloads, so a record must not be lost to one that is not Unicode.
    text = without_lone_surrogates(data.decode(errors="replace"))
    if len(text) <= _MAX_TYPED_CHARACTERS and _BINDING_KEY.search(text):
        text = strict_json(text)
    counted = item = 0
    salvaged = False
    for start, end, record in _values(text):
        newlines = text.count("\n", counted, start)
        number, counted, item = number + newlines, start, 1 if newlines else item + 1
        yield JsonFrame(number, record, text[start : min(end, start + limits.EXCERPT_BYTES)].encode(), item, salvaged)
        salvaged = isinstance(record, str) or (salvaged and text.startswith(("}", "]"), end))


def _values(text: str) -> Iterator[tuple[int, int, dict[str, Any] | str]]:
    """Yield each object or error with its span. After an error, resume at the next object that is not a member."""
    end = errors = 0
    while (spacing := _SPACING.match(text, end)) and (start := spacing.end()) < len(text):
        record, end = _value_at(text, start)
        if isinstance(record, str):
            errors += 1
            if errors > limits.MAX_SYNTAX_ERRORS:
                record, end = f"more than {limits.MAX_SYNTAX_ERRORS} syntax errors; the rest is not read", len(text)
        yield start, end, record


def _value_at(text: str, start: int) -> tuple[dict[str, Any] | str, int]:
    if text.startswith("/*", start):  # were it honoured, one line from a workload could hide all that follow
        return "a /* comment must end on its line, so the next lines are read; start each with // or #", len(text)
    if text[start] != "{":
        # Objects are not sought in a line of other text: a workload may have written them there.
        in_json = _OPENING.match(text[:64].encode()) or re.match(r'\s*\[\s*(?:null|true|false|"|\d+\s*,)', text[:64])
        return "not a JSON object", _next_object(text, start) if in_json else len(text)
    try:
        return _decode_at(text, start)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            return "the record is cut short", len(text)
        # A record that was cut inside a string runs into the next, whose `{"` seems to end that string.
        reason = f"not valid JSON at character {error.pos - start + 1}: {error.msg.removesuffix(' at').lower()}"
        if text.startswith(_OTHER_QUOTES, error.pos):
            reason += '; use straight double quotes (")'
        return reason, _next_object(text, max(error.pos - 2, start + 1))
    except RecursionError:
        return "nested too deeply", _closing_brace(text, start)
    except ValueError:
        return "a number has too many digits", _closing_brace(text, start)


def _next_object(text: str, start: int) -> int:
    found = _NEXT_OBJECT.search(text, start)
    return found.start() if found else len(text)


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for token in _BRACES.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(text)
