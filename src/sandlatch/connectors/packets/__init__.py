"""Packet capture."""

from collections.abc import Callable

from sandlatch.connectors.base import RecordMapper, StreamReader

MAPPERS: tuple[Callable[[], RecordMapper], ...] = ()
READERS: tuple[Callable[[], StreamReader], ...] = ()
