"""Capture files as a connector."""

from collections.abc import Iterator
from typing import BinaryIO

from sandlatch.connectors.base import Draft, Unreadable
from sandlatch.connectors.packets.dissector import Dissector
from sandlatch.connectors.packets.frames import is_capture, read_frames


class CaptureReader:
    def recognises(self, head: bytes) -> bool:
        return is_capture(head)

    def read(self, stream: BinaryIO) -> Iterator[Draft | Unreadable]:
        dissector = Dissector()
        yield from dissector.read(read_frames(stream))
        yield from dissector.close()
