"""The socket to which gVisor sandboxes report.

A sandbox drops what its receiver is slow to read, so a thread does nothing but move packets into a queue for each
connection. The event loop takes a few at a time, by start-time fair queueing. So a sandbox that has had little of its
time goes first, and a flood fills its own queue and waits behind itself.
"""

import asyncio
import errno
import heapq
import logging
import math
import select
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from operator import length_hint
from pathlib import Path

from sandlatch.connectors.base import Draft, Unreadable
from sandlatch.connectors.decoder import Decoded, reason_for
from sandlatch.connectors.live import handover
from sandlatch.connectors.live.base import Feed, TimeSlice
from sandlatch.connectors.live.seccheck_connection import SandboxConnection, StreamPosition
from sandlatch.connectors.lru import lru_put
from sandlatch.connectors.sensors.seccheck import SecCheckStream
from sandlatch.connectors.sensors.seccheck.recovery import ListedProcess
from sandlatch.connectors.sensors.seccheck.sandbox import PRODUCT
from sandlatch.connectors.sensors.seccheck.wire import Point
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Ids, Kind
from sandlatch.schemas.names import container_key
from sandlatch.schemas.reject import Reject

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 8 << 20
"""For one sandbox. Past it, its messages are shed."""
MAX_QUEUED_BYTES_IN_ALL = 256 << 20
PAUSE_OVER_BYTES = 1 << 20
"""Behind the gate, a sandbox's socket is not read while it has this much queued."""

_PACKETS_A_ROUND = 8
_KNOWN_A_PACKET = 16
_MAX_REJECTS_A_CONNECTION = 1000
_MAX_ENDED = 250_000
_LOSS_EVERY_S = 1.0
_POLL_S = 0.1
_LONGEST_TURN_S = 0.02
"""The most that a sandbox is charged for one turn, which the machine may have interrupted."""
_REST_S = 0.002
"""While the gate reads for itself, the thread rests between rounds, or the two would fight over every message."""
_START = Point.START.to_bytes(2, "little")


class SecCheckSocket:
    """When `gated`, a lost message costs a sandbox its network. So a flood is made to wait instead of being shed."""

    def __init__(self, path: Path, node: str, feed: Feed, *, gated: bool = False) -> None:
        self.path, self._node, self._feed, self._is_gated = path, node, feed, gated
        self._listener = _listen(path)
        self._poller = select.epoll()
        self._poller.register(self._listener, select.EPOLLIN)
        self._connections: dict[int, SandboxConnection] = {}
        self._owners: dict[str, SecCheckStream] = {}
        self._by_container: dict[str, SandboxConnection] = {}
        self._unnamed: set[SandboxConnection] = set()
        """Those of which no message has yet named a container."""
        self._busy: set[SandboxConnection] = set()
        self._turns: list[tuple[float, int, SandboxConnection]] = []
        """The same as a heap, by the virtual time at which each may start, and then in order of waking."""
        self._virtual_s, self._tickets = 0.0, count()
        self._total_queued_bytes, self._next_total_s = 0, 0.0
        self._caught_up_s = 0.0
        self._has_work = asyncio.Event()
        self._stopping = threading.Event()
        self._ended: OrderedDict[str, None] = OrderedDict()
        self.ended_count = 0

    async def run(self) -> None:
        """The last run's streams are taken only now, since from here on they are handed on however this one ends."""
        for handed_over in handover.receive(self.path):
            self._adopt(*handed_over)
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "seccheck")
        reader = loop.run_in_executor(thread, self._read, loop)
        reader.add_done_callback(lambda _: self._has_work.set())
        try:
            while not reader.done():
                await self._has_work.wait()
                self._has_work.clear()
                await self._map_all(wait_for_room=True)
            reader.result()
        finally:
            self._stopping.set()
            await asyncio.to_thread(thread.shutdown)
            await self._close()

    @property
    def containers(self) -> list[str]:
        """Those that have a connection."""
        return list(self._by_container)

    def connection_of(self, container: str) -> SandboxConnection | None:
        """The one on which a container has written, even if that has yet to be read."""
        key = container_key(container)
        for unnamed in () if key in self._by_container else list(self._unnamed):
            with unnamed.lock:
                self._receive(unnamed)
            self._map_some(unnamed, 1)
            self._wake([unnamed])
        return self._by_container.get(key)

    def has_heard(self, container: str) -> bool:
        """Whether a container has a stream, or had one during this run."""
        return (key := container_key(container)) in self._by_container or key in self._ended

    def take_reattached(
        self, sock: socket.socket, containers: list[str], processes: Iterable[tuple[str, ListedProcess]], time_ns: int
    ) -> None:
        """Add the new stream of a running sandbox, past its handshake, with the processes in each container."""
        connection = self._new_connection(sock)
        connection.is_greeted = True
        connection.note_gap("it was reattached, and what it did before that was not seen")
        for container in containers:
            self._note_container(connection, container)
            self._feed.put_loss(PRODUCT, Ids(container, node=self._node), str(connection.gap), None, "reattached")
        # A nanosecond apart, so that they settle with parents first.
        self._feed.put_drafts(
            connection.stream.recover(container, process, time_ns + place)
            for place, (container, process) in enumerate(processes)
        )
        self._add(connection)

    def report_missing(self, container: str) -> None:
        """Say that a container which should have a stream has none. The rule `sensor-not-connected` alerts on it."""
        message = "the sandbox is bound, and has no SecCheck stream"
        self._feed.put_loss(PRODUCT, Ids(container, node=self._node), message, None, "not_connected")

    def catch_up(self, connection: SandboxConnection) -> StreamPosition:
        """Note where a stream ends now. The usual few messages before that have gone to the sink when this returns."""
        now_ns, self._caught_up_s = time.time_ns(), time.monotonic()
        with connection.lock:
            is_empty = self._receive(connection)
            end_bytes = connection.received_bytes + (0 if is_empty else connection.unread_bytes())
            needed = len(connection.queue)
            for _ in range(connection.count_deferrable() if needed and is_empty else 0):
                needed -= 1
                end_bytes -= len(connection.queue[needed])
        if 0 < needed <= 2 * _PACKETS_A_ROUND and self._feed.sink.has_room:
            self._map_some(connection, needed)
        if connection.queue or connection.is_over or connection.is_paused:
            self._wake([connection])
        return StreamPosition(connection, end_bytes, now_ns)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopping.is_set():
            heard = []
            for descriptor, _ in self._poller.poll(_POLL_S):
                if descriptor == self._listener.fileno():
                    self._accept()
                elif connection := self._connections.get(descriptor):
                    with connection.lock:
                        self._receive(connection)
                    heard.append(connection)
            if heard:
                loop.call_soon_threadsafe(self._wake, heard)
            if time.monotonic() < self._caught_up_s + _REST_S:
                time.sleep(_REST_S)

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError as error:  # out of descriptors, most likely
            log.warning("%s: cannot accept a sandbox: %s", self.path, error.strerror)
            time.sleep(_POLL_S)
        else:
            self._add(self._new_connection(sock))

    def _new_connection(self, sock: socket.socket) -> SandboxConnection:
        stream = SecCheckStream(self._owners, self._node)
        return SandboxConnection(sock, stream, self._feed.normalizer.packer(stream))

    def _add(self, connection: SandboxConnection) -> None:
        """From here on, the reader thread receives from it."""
        with connection.lock:  # the event loop may receive from an unnamed one at once, and find that it has ended
            if not connection.containers:
                self._unnamed.add(connection)
            self._connections[connection.socket.fileno()] = connection
            self._poller.register(connection.socket, select.EPOLLIN)

    def _adopt(self, sock: socket.socket, state: handover.ConnectionState, messages: list[bytes]) -> None:
        connection = self._new_connection(sock)
        connection.is_greeted, connection.is_from_start = True, state.is_from_start
        connection.gap, connection.full_ns = state.gap, state.full_ns
        try:
            connection.stream.restore(state.stream)
        except ValueError as error:
            log.warning("%s: the last run's table of a sandbox's processes cannot be read: %s", self.path, error)
        for container in state.containers:
            self._note_container(connection, container)
        connection.enqueue(messages)
        self._add(connection)
        self._wake([connection])

    def _receive(self, connection: SandboxConnection) -> bool:
        """Returns whether the socket is now empty. Hold the connection's lock."""
        if connection.is_over or connection.is_paused:
            return connection.is_over
        is_empty = connection.receive(math.inf if self._is_gated else self._shed_over_bytes())
        if connection.is_over:
            self._poller.unregister(connection.socket)
            del self._connections[connection.socket.fileno()]
            connection.socket.close()
        elif self._is_gated and connection.queued_bytes > PAUSE_OVER_BYTES:
            self._poller.unregister(connection.socket)
            connection.is_paused = True
        return is_empty

    def _shed_over_bytes(self) -> int:
        """When all queues together are full, only those that hold more than an equal share go without."""
        if time.monotonic() >= self._next_total_s:
            self._next_total_s = time.monotonic() + _POLL_S
            self._total_queued_bytes = sum(each.queued_bytes for each in list(self._connections.values()))
        if self._total_queued_bytes > MAX_QUEUED_BYTES_IN_ALL:
            return min(MAX_QUEUED_BYTES, MAX_QUEUED_BYTES_IN_ALL // len(self._connections))
        return MAX_QUEUED_BYTES

    def _wake(self, connections: list[SandboxConnection]) -> None:
        for connection in connections:
            if connection not in self._busy:
                self._busy.add(connection)
                start_s = max(connection.served_until_s, self._virtual_s)
                heapq.heappush(self._turns, (start_s, next(self._tickets), connection))
        self._has_work.set()

    async def _map_all(self, *, wait_for_room: bool) -> None:
        time_slice = TimeSlice()
        while self._busy:
            if wait_for_room:
                await self._feed.room()
            self._virtual_s, _, connection = heapq.heappop(self._turns)
            self._busy.remove(connection)
            was_over = connection.is_over  # read first: the reader may add a last packet and end it meanwhile
            started_s = time.monotonic()
            self._map_some(connection, _PACKETS_A_ROUND)
            connection.served_until_s = self._virtual_s + min(time.monotonic() - started_s, _LONGEST_TURN_S)
            self._report_shedding(connection)
            if connection.is_paused and connection.queued_bytes <= PAUSE_OVER_BYTES:
                with connection.lock:
                    connection.is_paused = False
                    self._poller.register(connection.socket, select.EPOLLIN)
            if connection.queue:
                self._wake([connection])
            elif was_over:
                self._forget(connection)
            await time_slice.maybe_yield()

    def _map_some(self, connection: SandboxConnection, most: int) -> None:
        """`most` is a number of messages to map. One whose call is known counts for a fraction of that."""
        decoded: list[Decoded] = []
        queue, packer, budget = connection.queue, connection.packer, most * _KNOWN_A_PACKET
        packets = [queue.popleft() for _ in range(min(len(queue), budget))]
        rest, taken, mapped = iter(packets), 0, 0
        while taken < len(packets) and taken + mapped * (_KNOWN_A_PACKET - 1) < budget:
            try:
                drafts, problem = packer.feed(rest), None
            except Exception as error:
                drafts, problem = [], reason_for(error)
            before, taken, mapped = taken, len(packets) - length_hint(rest), mapped + 1
            connection.mapped += taken - before
            connection.last_send = _send_of(drafts)
            connection.other_than_sends += taken - before - (connection.last_send is not None)
            if problem is not None:
                decoded += (*packer.take(), *_rejected(connection, problem))
            connection.is_from_start |= not connection.containers and packets[taken - 1][2:4] == _START
            if drafts:
                self._note_mapped(connection, drafts)
        connection.mapped_bytes += sum(map(len, packets[:taken]))
        queue.extendleft(reversed(packets[taken:]))
        decoded += packer.take()
        connection.latest_ns = max(connection.latest_ns, packer.latest_ns)
        rejects = self._feed.counts[Reject]
        try:
            self._feed.put_drafts(decoded)
        except Exception:
            connection.note_gap("the pipeline failed on a message")
            raise
        if self._feed.counts[Reject] != rejects:
            connection.note_gap("a message was rejected")

    def _note_mapped(self, connection: SandboxConnection, mapped: list[Draft]) -> None:
        first = mapped[0].event
        if first.unmapped.kind is Kind.LOSS:
            connection.note_gap(first.message or "a message was lost")
        connection.latest_ns = max(connection.latest_ns, first.unmapped.time_ns)
        if (container := first.unmapped.ids.container) and container not in connection.containers:
            self._note_container(connection, container)

    def _note_container(self, connection: SandboxConnection, container: str) -> None:
        connection.containers.append(container)
        self._unnamed.discard(connection)
        self._by_container[container_key(container)] = connection

    def _forget(self, connection: SandboxConnection) -> None:
        connection.stream.close()
        self._unnamed.discard(connection)
        self.ended_count += 1
        for key in map(container_key, connection.containers):
            lru_put(self._ended, key, None, _MAX_ENDED)
            if self._by_container.get(key) is connection:
                del self._by_container[key]

    def _report_shedding(self, connection: SandboxConnection) -> None:
        lost = connection.shed - connection.shed_reported + max(connection.rejects - _MAX_REJECTS_A_CONNECTION, 0)
        if not lost or (connection.queue and time.monotonic() < connection.next_report_s):
            return
        connection.shed_reported += lost - max(connection.rejects - _MAX_REJECTS_A_CONNECTION, 0)
        connection.rejects = min(connection.rejects, _MAX_REJECTS_A_CONNECTION)
        connection.next_report_s = time.monotonic() + _LOSS_EVERY_S
        message = f"the receiver shed {lost} of the sandbox's events"
        self._feed.put_loss(PRODUCT, Ids(connection.container, node=self._node), message, lost)

    async def _close(self) -> None:
        """Hand in what the sockets hold, once the reader thread has ended."""
        self.path.unlink(missing_ok=True)
        self._listener.close()
        connections = list(self._connections.values())
        for connection in connections:
            self._receive(connection)
        self._wake(connections)
        try:
            await self._map_all(wait_for_room=False)
        finally:
            self._poller.close()
            running = [(each.socket, _state_of(each)) for each in connections if _is_running(each)]
            handover.leave(self.path, running, buffer=not self._is_gated)
            for connection in connections:
                connection.socket.close()


def _send_of(mapped: list[Draft]) -> tuple[int | None, int | None] | None:
    """The process and the descriptor, if a message was a write to a network socket."""
    event = mapped[0].event if mapped else None
    if event and event.unmapped.kind is Kind.SEND and event.dst_endpoint and event.dst_endpoint.ip:
        return event.subject.pid if event.subject else None, event.unmapped.fd
    return None


def _rejected(connection: SandboxConnection, reason: str) -> list[Unreadable]:
    connection.note_gap(f"a message could not be read: {reason}")
    connection.rejects += 1
    place = f"container {connection.container or 'unknown'}, message {connection.mapped}"
    return [Unreadable(place, reason)] if connection.rejects <= _MAX_REJECTS_A_CONNECTION else []


def _is_running(connection: SandboxConnection) -> bool:
    return connection.is_greeted and not connection.is_over


def _state_of(connection: SandboxConnection) -> handover.ConnectionState:
    full_ns = connection.full_ns if connection.full_ns > connection.latest_ns else 0
    gap = connection.gap or ("the last run failed before it had read every message" if connection.queue else None)
    return handover.ConnectionState(
        connection.containers, connection.is_from_start, gap, full_ns, connection.stream.saved()
    )


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.is_socket():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
                if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a receiver that was killed
                    path.unlink()
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(socket.SOMAXCONN)
    except OSError as error:
        listener.close()
        raise SandlatchError(f"{path}: cannot listen for sandboxes here: {error.strerror or error}") from None
    return listener
