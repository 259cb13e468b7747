"""Packet capture."""

from collections.abc import Callable

from sandlatch.connectors.base import RecordMapper, StreamReader
from sandlatch.connectors.packets.reader import CaptureReader

MAPPERS: tuple[Callable[[], RecordMapper], ...] = ()
READERS: tuple[Callable[[], StreamReader], ...] = (CaptureReader,)
