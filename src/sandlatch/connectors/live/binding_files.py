"""Bindings in a followed file. People type these, so they may be laid out and encoded as in any file of a replay."""

import codecs
import time
from collections.abc import Iterator
from copy import deepcopy

from sandlatch.connectors import limits
from sandlatch.connectors.framing import Framer
from sandlatch.connectors.live.base import Feed
from sandlatch.connectors.live.parsers import JsonLines, Parser
from sandlatch.connectors.streams import wide_encoding

PATIENCE_S = 5.0
"""How long braces may stay open at the end of a line, before that is taken for a slip and reported."""


class BindingFiles(JsonLines):
    def parser(self, name: str, offset: int, count: int) -> Parser:
        return _Bindings(self._feed, name, count)


class _Bindings:
    """Hands lines on when no object is open. To resume it reads again and skips: the start tells the encoding."""

    def __init__(self, feed: Feed, name: str, count: int) -> None:
        self.offset, self.count = 0, count
        self._feed, self._name = feed, name
        self._decoder: codecs.IncrementalDecoder | None = None
        self._framer = Framer()
        self._held, self._unfinished = bytearray(), b""
        self._read_bytes = self._tried_bytes = self._lines = 0
        self._grew_s = 0.0

    def feed(self, data: bytes) -> Iterator[None]:
        self._decoder = self._decoder or codecs.getincrementaldecoder(wide_encoding(data) or "utf-8-sig")("replace")
        *lines, unfinished = (self._unfinished + self._decoder.decode(data).encode()).split(b"\n")
        for line in lines:
            self._lines += 1
            if self._lines > self.count:
                self._held += line + b"\n"
                list(self._framer.feed(self._lines, line))
                if not self._framer.document or len(self._held) > limits.MAX_DOCUMENT_BYTES:
                    self._hand_on()
                    yield
        self._unfinished = unfinished[: limits.MAX_LINE_BYTES + 1]  # enough to be refused as too long
        self._read_bytes += len(data)
        self._grew_s = time.monotonic()

    def at_end(self, *, for_good: bool) -> None:
        is_stuck = not self._unfinished and time.monotonic() >= self._grew_s + PATIENCE_S
        if (self._held or self._unfinished) and (for_good or is_stuck or self._ends_whole()):
            self._held += self._unfinished
            self._unfinished = b""
            self._hand_on()
        self.offset = self._read_bytes

    def _ends_whole(self) -> bool:
        """Many editors put no newline after the last brace."""
        if self._tried_bytes == self._read_bytes:
            return False
        self._tried_bytes, trial = self._read_bytes, deepcopy(self._framer)
        return bool(list(trial.feed(self._lines + 1, self._unfinished))) and not trial.document

    def _hand_on(self) -> None:
        self._feed.put(self._feed.normalizer.read_chunks(iter([bytes(self._held)]), self._name, self.count + 1))
        self.count, self._held, self._framer = self._lines, bytearray(), Framer()
