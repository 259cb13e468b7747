"""One sandbox's connection to the SecCheck socket, and how much of what the sandbox did it is known to show.

gVisor drops a message that finds the socket full, and says so only in the header of a later one. So an empty socket
proves nothing if it was full a moment ago. A connection adds up what it reads between two moments at which the socket
was empty. If that would have filled it, only a message stamped after that moment shows that nothing was dropped.
"""

import array
import fcntl
import socket
import termios
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from sandlatch.connectors.live import sockets
from sandlatch.connectors.sensors.seccheck import HANDSHAKE, MAX_PACKET_BYTES, SecCheckStream
from sandlatch.connectors.sensors.seccheck.packing import RunPacker
from sandlatch.connectors.sensors.seccheck.wire import MessageDecoder, Point, SecCheckMessage, point_of
from sandlatch.schemas.cache import Cache

PACKET_OVERHEAD_BYTES = 48

_VITAL = frozenset({Point.START, Point.CLONE, Point.EXEC, Point.CONNECT})
_SENDS = frozenset({"sendto", "sendmsg", "sendmmsg"})
_BATCH_PACKETS, _BATCHES_A_ROUND = 32, 16
"""Together more than a socket holds, so that a round nearly always leaves it empty."""
_CACHE_LINE_BYTES = 64


class _PerThread(threading.local):
    @cached_property
    def receiver(self) -> sockets.BatchReceiver:
        return sockets.BatchReceiver(_BATCH_PACKETS, MAX_PACKET_BYTES + 1)


_per_thread = _PerThread()


class SandboxConnection:
    """The reader thread and the event loop both receive, under `lock`. Only the event loop takes from `queue`."""

    def __init__(self, sock: socket.socket, stream: SecCheckStream, packer: RunPacker) -> None:
        self.socket, self.stream, self.packer = sock, stream, packer
        self.lock = threading.Lock()
        self.queue: deque[bytes] = deque()
        self.is_greeted = self.is_over = self.is_paused = False
        self.received_bytes = self.received = self.shed = 0
        self.mapped_bytes = self.mapped = self.shed_reported = self.rejects = 0
        self.other_than_sends = 0
        """How many of the mapped messages are of anything but a write to a network socket."""
        self.last_send: tuple[int | None, int | None] | None = None
        """The process and descriptor of the last mapped message, if that is such a write."""
        self.served_until_s = 0.0
        """The virtual time at which its last turn on the event loop ended."""
        self.next_report_s = 0.0
        self.containers: list[str] = []
        self.is_from_start = False
        """Its first message was the start of a container, so the sandbox did nothing before it."""
        self.gap: str | None = None
        """How it first lost a message."""
        self.latest_ns = 0
        """The latest time on a message that has been mapped."""
        self.full_ns = 0
        """The last moment at which the socket may have been full."""
        self._capacity = sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)  # the default, which gVisor keeps too
        self._backlog = 0
        self._decoder = MessageDecoder()

    @property
    def container(self) -> str | None:
        return self.containers[-1] if self.containers else None

    @property
    def queued_bytes(self) -> int:
        return self.received_bytes - self.mapped_bytes + PACKET_OVERHEAD_BYTES * (self.received - self.mapped)

    def receive(self, shed_over_bytes: float) -> bool:
        """Move messages from the socket to the queue, and return whether that left it empty. Hold `lock`.

        Past the limit they are shed. What shapes the process tree and the connections may take as much again.
        """
        for _ in range(_BATCHES_A_ROUND):
            packets = _per_thread.receiver.receive(self.socket.fileno())
            is_empty, is_over = len(packets) < _BATCH_PACKETS, b"" in packets
            if is_over:
                del packets[packets.index(b"") :]
            self._backlog += sum(map(_socket_costs.__getitem__, map(len, packets)))
            if self._backlog + 1 >= self._capacity:
                self.full_ns = time.time_ns()
            if packets and not self.is_greeted:
                self.is_greeted = True
                del packets[0]
                with suppress(OSError):
                    self.socket.send(HANDSHAKE, socket.MSG_DONTWAIT)
            self._admit(packets, shed_over_bytes)
            if is_empty or is_over:
                self._backlog, self.is_over = 0, is_over
                return True
        return False

    def enqueue(self, packets: list[bytes]) -> None:
        self.queue += packets
        self.received_bytes += sum(map(len, packets))
        self.received += len(packets)

    def count_deferrable(self) -> int:
        """How many messages at the end of the queue need not delay a packet. They are mostly that packet's own.

        The exit of a send adds only a count of bytes to its entry. And an entry says nothing new if it repeats
        `last_send`, with nothing between the two.
        """
        last = self._send_in(self.queue[-1])
        count = int(last is not None and bool(last.returned))
        if len(self.queue) != count + 1 or self.last_send is None:
            return count
        entry = self._send_in(self.queue[0]) if count else last
        if entry is None or entry.returned or entry.name != "sendto" or entry.args["arg5"]:  # it names a destination
            return count
        return count + (self.last_send == (entry.context.pid, entry.args["arg1"]))

    def unread_bytes(self) -> int:
        return _ioctl(self.socket, termios.FIONREAD)

    def note_gap(self, how: str) -> None:
        self.gap = self.gap or how

    def _send_in(self, packet: bytes) -> SecCheckMessage | None:
        """The entry or exit of a send, unless it shows a drop."""
        if point_of(packet) != Point.RAW:
            return None
        try:
            message = self._decoder.decode(packet)
        except ValueError:
            return None
        return message if message.name in _SENDS and not message.dropped else None

    def _admit(self, packets: list[bytes], limit: float) -> None:
        size = sum(map(len, packets)) + PACKET_OVERHEAD_BYTES * len(packets)
        if size <= MAX_PACKET_BYTES and self.queued_bytes + size < limit:
            self.enqueue(packets)
            return
        for packet in packets:
            is_vital = point_of(packet) in _VITAL
            if len(packet) <= MAX_PACKET_BYTES and self.queued_bytes < (2 * limit if is_vital else limit):
                self.enqueue([packet])
            else:
                self.shed += 1
                self.note_gap("the receiver shed a message")


class StreamPosition(NamedTuple):
    """The end of what a sandbox had written at a moment."""

    connection: SandboxConnection
    end_bytes: int
    time_ns: int

    @property
    def is_mapped(self) -> bool:
        """Whether every message before it has gone to the sink."""
        return self.connection.mapped_bytes >= self.end_bytes

    @property
    def is_confirmed(self) -> bool:
        """Once it is mapped: whether a message dropped before it would by now show as the connection's `gap`."""
        return self.connection.latest_ns >= min(self.connection.full_ns, self.time_ns)


@cache
def _socket_cost(cache_lines: int) -> int:
    """What a message counts for against its sender's buffer. That depends on the kernel, so the kernel is asked."""
    sender, receiver = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with sender, receiver:
        try:
            sender.send(bytes(cache_lines * _CACHE_LINE_BYTES), socket.MSG_DONTWAIT)
        except OSError:  # it is larger than the whole buffer
            return cache_lines * _CACHE_LINE_BYTES
        return _ioctl(sender, termios.TIOCOUTQ)


_socket_costs = Cache[int, int](lambda size: _socket_cost(-(-size // _CACHE_LINE_BYTES)), 4096)


def _ioctl(sock: socket.socket, request: int) -> int:
    answer = array.array("i", [0])
    fcntl.ioctl(sock, request, answer)
    return answer[0]
