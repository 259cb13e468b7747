"""Inference gateways and agents' own records."""

from collections.abc import Callable

from sandlatch.connectors.base import RecordMapper, StreamReader
from sandlatch.connectors.gateways.otlp import OtlpMapper

MAPPERS: tuple[Callable[[], RecordMapper], ...] = (OtlpMapper,)
READERS: tuple[Callable[[], StreamReader], ...] = ()
