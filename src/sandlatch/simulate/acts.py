"""What happens in a simulated sandbox, whichever sensor is watching.

Acts are a millisecond or more apart, so a sensor may spread the records of one act over the microseconds after it.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    binary: str
    arguments: str
    """Without the command's name. An argument that holds a space is in double quotes."""
    start_ns: int
    parent: "Process | None"
    traceparent: str | None

    @property
    def name(self) -> str:
        return self.binary.rpartition("/")[2]


class Exec(NamedTuple):
    time_ns: int
    process: Process


class Exit(NamedTuple):
    time_ns: int
    process: Process


class Open(NamedTuple):
    time_ns: int
    process: Process
    path: str
    is_write: bool


class Lookup(NamedTuple):
    time_ns: int
    process: Process
    name: str
    address: str | None
    source_port: int


class Exchange(NamedTuple):
    """A TCP connection from start to end. One without a request is refused."""

    time_ns: int
    process: Process
    name: str | None
    address: str
    port: int
    source_port: int
    request: bytes
    reply: bytes


class Redirect(NamedTuple):
    """A connection is put on a standard stream."""

    time_ns: int
    process: Process
    exchange: Exchange
    fd: int


class ToolCall(NamedTuple):
    time_ns: int
    span: str
    command: str
    result: str
    tokens: int
    """The size of the prompt that led to it."""


Act = Exec | Exit | Open | Lookup | Exchange | Redirect | ToolCall
