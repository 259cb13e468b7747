"""Runtime and network sensors: Tetragon, Hubble, Falco and gVisor SecCheck."""

from collections.abc import Callable

from sandlatch.connectors.base import RecordMapper, StreamReader
from sandlatch.connectors.sensors.seccheck import SecCheckReader

MAPPERS: tuple[Callable[[], RecordMapper], ...] = ()
READERS: tuple[Callable[[], StreamReader], ...] = (SecCheckReader,)
