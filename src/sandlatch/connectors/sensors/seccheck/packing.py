"""Packs a sandbox's file and bookkeeping calls into runs, and maps only those that it has not met before.

A message is a header, the time, the thread's context, and the call. Once a message has been mapped and redacted in the
usual way, its thread and its call are remembered by their bytes. A later message with a known thread and a known call
then costs two look-ups and the hash for its uid. So there is one mapping, and this only remembers its results.
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from sandlatch.connectors.base import Draft
from sandlatch.connectors.sensors.seccheck.sandbox import ORIGIN_FIELDS, SecCheckStream
from sandlatch.connectors.sensors.seccheck.wire import Point, SecCheckMessage, point_of
from sandlatch.schemas.event import Event
from sandlatch.schemas.event_runs import (
    EVENT_RUN_VERSION,
    MAX_CACHED_CALLS,
    MAX_RUN_EVENTS,
    MAX_RUN_NS,
    Call,
    EventRun,
    RunHeader,
    header_and_call,
)
from sandlatch.schemas.uids import canonical_of, uid_of_bytes

MAX_THREADS = 256
MAX_PACKET_BYTES = 1024
"""A longer message is neither remembered nor packed."""

_OPEN, _EXECVE = Point.OPEN, Point.EXECVE
_ON_A_DESCRIPTOR = frozenset({Point.CLOSE, Point.READ, Point.WRITE, Point.MMAP})
_RECURRING = _ON_A_DESCRIPTOR | {Point.OPEN, Point.FCNTL}
_HEADER_SIZE, _CONTEXT_TAG, _TIME_TAG = b"\x08\x00", 0x0A, 0x08
_LOW_BYTES, _HIGH_BYTES = 4, 5
"""The time is a varint of nine bytes. Its last five change only four times a second."""
_NO_TIME = -(1 << 64)
_BYTE_0, _BYTE_1, _BYTE_2, _BYTE_3 = (
    [(byte - 0x80) << 7 * place if byte >= 0x80 else _NO_TIME for byte in range(256)] for place in range(_LOW_BYTES)
)
"""What each of the first four adds to the time. One that would end the varint makes the sum negative."""
_EARLIEST_NS = 1 << 57
"""In 1974. The normaliser shifts a time from an unset clock."""

KnownCalls = dict[tuple[int, bytes], tuple[Call, bytes, int | None, bytes | None]]
"""By point and bytes: a call, the end of its identity, `_no_socket_after` it, and the folder that its path is in.

Streams that are redacted alike may share one.
"""


class _KnownThread(NamedTuple):
    header: RunHeader
    identity: bytes
    """A format, for the time and the end of a call's identity."""
    folder: bytes
    pid: int
    state: tuple[object, ...]


class _Layout(NamedTuple):
    """How to split the messages that have one count of drops, and a context of one length."""

    split: Callable[[bytes], tuple[int, bytes, int, int, int, int, bytes]]
    """Gives the point with the header's size, the bytes that decide the layout, the time's low bytes, and the rest."""
    call_at: int
    dropped: int


class RunPacker:
    """Reads one connection's packets. `redact` finishes a draft as the normaliser would."""

    def __init__(self, stream: SecCheckStream, redact: Callable[[Draft], Event], calls: KnownCalls) -> None:
        self.latest_ns = 0
        """The time of the last run that has been taken."""
        self._stream, self._redact, self._calls = stream, redact, calls
        self._threads: dict[bytes, _KnownThread] = {}
        self._run: EventRun | None = None
        self._ready: list[Draft | EventRun] = []

    def take(self) -> list[Draft | EventRun]:
        """All that was fed since the last call, in order."""
        if self._run is not None:
            self.latest_ns = self._run.times_ns[-1]
        ready, self._ready, self._run = self._ready, [], None
        return ready

    def feed(self, packets: Iterator[bytes]) -> list[Draft]:
        """Take packets until one has to be mapped, and return its drafts. Raises ValueError as the stream does."""
        packet = next(packets, None)
        while packet is not None:
            recurs = point_of(packet) in _RECURRING
            # A call that will not be remembered is worth packing only to keep a run going.
            layout = _layout_of(packet) if recurs or self._run is not None else None
            if layout is None or not recurs:
                return self._map(packet, layout)
            unknown, packet = self._pack(packet, packets, layout)
            if unknown is not None:
                return self._map(unknown, layout)
        return []

    def _pack(self, packet: bytes, rest: Iterator[bytes], layout: _Layout) -> tuple[bytes | None, bytes | None]:
        """Pack known calls for as long as the context is the first packet's.

        Returns the packet that ended this: first if it has to be mapped, and second if it has another context.
        """
        split, call_at, dropped = layout
        point, form, byte_0, byte_1, byte_2, byte_3, context = split(packet)
        thread = self._threads.get(context[_HIGH_BYTES:])
        task = thread and self._stream.task_of(thread.pid)
        if not thread or not task or thread.state != self._stream.state_of(task) or dropped != self._stream.dropped:
            return packet, None
        header, identity, folder, _, _ = thread
        own_form, own_context, high_ns = form, context, _high_part_ns(context[:_HIGH_BYTES])
        find, sockets, last_ns, limit_ns = self._calls.get, task.sockets, 0, 0
        while known := find((point, packet[call_at:])):
            call, identity_end, no_socket, call_folder = known
            time_ns = high_ns + (_BYTE_0[byte_0] + _BYTE_1[byte_1] + _BYTE_2[byte_2] + _BYTE_3[byte_3])
            if call_folder is not None and call_folder != folder:
                break
            if not last_ns < time_ns <= limit_ns:
                if time_ns < 0:
                    break
                _, _, times_ns, uids, calls = self._run_for(header, time_ns)
                limit_ns = (times_ns[0] if times_ns else time_ns) + MAX_RUN_NS
            times_ns.append(last_ns := time_ns)
            uids.append(sha256(identity % (time_ns, identity_end)).hexdigest()[:32])
            calls.append(call)
            if sockets and no_socket is not None:
                sockets.pop(no_socket, None)
            if len(calls) == MAX_RUN_EVENTS:
                limit_ns = 0
            if (following := next(rest, None)) is None or len(following) < call_at:
                return None, following
            point, form, byte_0, byte_1, byte_2, byte_3, context = split(packet := following)
            if context != own_context or form != own_form:
                return None, packet
        return packet, None

    def _run_for(self, header: RunHeader, time_ns: int) -> EventRun:
        """The run to which an event is to be appended."""
        if (run := self._run) is not None:
            is_next = run.times_ns[-1] < time_ns <= run.times_ns[0] + MAX_RUN_NS
            if is_next and len(run.uids) < MAX_RUN_EVENTS and run.header == header:
                return run
        self._run = EventRun(EVENT_RUN_VERSION, header, [], [], [])
        self._ready.append(self._run)
        return self._run

    def _map(self, packet: bytes, layout: _Layout | None) -> list[Draft]:
        message = self._stream.decode(packet)
        drafts = self._stream.map(message)
        if layout is not None and len(drafts) == 1 and len(packet) <= MAX_PACKET_BYTES:
            parts = header_and_call(drafts[0].event)
            if parts and self._pack_mapped(packet, layout, message, drafts[0], *parts):
                return drafts
        self._ready += drafts
        self._run = None
        return drafts

    def _pack_mapped(
        self, packet: bytes, layout: _Layout, message: SecCheckMessage, draft: Draft, header: RunHeader, call: Call
    ) -> bool:
        """Put an event in a run, and remember its thread and its call. Returns False if it has to stay by itself."""
        point, _, byte_0, byte_1, byte_2, byte_3, context = layout.split(packet)
        low_ns = _BYTE_0[byte_0] + _BYTE_1[byte_1] + _BYTE_2[byte_2] + _BYTE_3[byte_3]
        time_ns, thread_key = _high_part_ns(context[:_HIGH_BYTES]) + low_ns, context[_HIGH_BYTES:]
        if draft.event.unmapped.time_ns != time_ns:  # protobuf lets a later field overwrite an earlier one
            return False
        if (event := self._redact(draft)) is not draft.event:  # something in it looked like a secret
            redacted = header_and_call(event)
            if not redacted or event.metadata.uid != uid_of_bytes(canonical_of(draft.identity)):
                return False
            draft.event = event
            header, call = redacted
        if (thread := self._threads.get(thread_key)) is not None and thread.header == header:
            header = thread.header  # runs that share one take less memory
        _, header, times_ns, uids, calls = self._run_for(header, time_ns)
        times_ns.append(time_ns)
        uids.append(event.metadata.uid)
        calls.append(call)
        if message.returned is not None and message.point != _EXECVE:
            self._remember_thread(thread_key, header, message, draft)
        if _always_maps_alike(message):
            if len(self._calls) >= MAX_CACHED_CALLS:
                self._calls.clear()
            folder = None if message.args.get("pathname", "/").startswith("/") else message.context.cwd
            identity_end = canonical_of(draft.identity[ORIGIN_FIELDS:])[1:]
            self._calls[point, packet[layout.call_at :]] = call, identity_end, _no_socket_after(message), folder
        return True

    def _remember_thread(self, key: bytes, header: RunHeader, message: SecCheckMessage, draft: Draft) -> None:
        task = self._stream.task_of(message.context.pid)
        assert task is not None
        known, state = self._threads.get(key), self._stream.state_of(task)
        if known is None or known.state != state:
            if len(self._threads) >= MAX_THREADS:
                self._threads.clear()
            form = canonical_of(draft.identity[: ORIGIN_FIELDS - 1])[:-1].replace(b"%", b"%%") + b",%d,%b"
            self._threads[key] = _KnownThread(header, form, message.context.cwd, task.pid, state)


def _always_maps_alike(message: SecCheckMessage) -> bool:
    """For a message that was packed: whether its event is the same whatever the sandbox's table of sockets holds."""
    if message.point in _ON_A_DESCRIPTOR:  # with no path, only the table says whether it is a socket
        return bool(path := message.args["fd_path"]) and not path.startswith("socket:")
    return message.point in _RECURRING  # an `fcntl` that duplicates a descriptor is not packed


def _no_socket_after(message: SecCheckMessage) -> int | None:
    """The descriptor that mapping such a message takes out of that table. It changes nothing else."""
    if message.point == _OPEN:
        return message.result if message.returned and not message.errno else None
    return int(message.args["fd"]) if message.point in (Point.CLOSE, Point.WRITE) else None


def _layout_of(packet: bytes) -> _Layout | None:
    """None for the layouts that protobuf allows and gVisor does not write."""
    layout = _layout_for(packet[4 : 11 + (packet[9] >> 7)]) if len(packet) > 12 and packet[:2] == _HEADER_SIZE else None
    return layout if layout and len(packet) >= layout.call_at else None


@lru_cache(maxsize=1024)
def _layout_for(start: bytes) -> _Layout | None:
    """`start` follows the point: the count of drops, the context's tag and length, and the time's tag."""
    dropped, context_tag, length, more = struct.unpack_from("<IBBB", start)
    rest_bytes = (length if length < 0x80 else length - 0x80 + (more << 7)) - 1 - _LOW_BYTES
    if context_tag != _CONTEXT_TAG or start[-1] != _TIME_TAG or rest_bytes < _HIGH_BYTES or more >= 0x80:
        return None
    parts = struct.Struct(f"<I{len(start)}s{_LOW_BYTES}B{rest_bytes}s")
    return _Layout(parts.unpack_from, parts.size, dropped)


@lru_cache(maxsize=64)
def _high_part_ns(high_bytes: bytes) -> int:
    """What the time's last five bytes add to it. `_NO_TIME` if they are no such thing, or no likely time."""
    if min(high_bytes[:4]) < 0x80 or high_bytes[4] >= 0x40:
        return _NO_TIME
    time_ns = sum((byte & 0x7F) << (28 + 7 * place) for place, byte in enumerate(high_bytes))
    return time_ns if time_ns >= _EARLIEST_NS else _NO_TIME
