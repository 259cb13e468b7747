import asyncio
import socket
import tempfile
import time
from pathlib import Path

import pytest

from sandlatch.connectors.live import seccheck
from sandlatch.connectors.live.base import Feed
from sandlatch.connectors.sensors.seccheck import HANDSHAKE
from sandlatch.connectors.sensors.seccheck.wire import Point
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.config.sources import SecCheckSource
from sandlatch.schemas.event import Kind
from sandlatch.schemas.event_runs import expanded
from tests.support.live import Collector
from tests.support.seccheck import CONTAINER, sockaddr, syscall

LOUD, QUIET = "a" * 64, "b" * 64


def send(path, container, count):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
        sock.settimeout(30)
        sock.connect(str(path))
        sock.send(HANDSHAKE)
        assert sock.recv(16) == HANDSHAKE
        for number in range(count):
            sock.send(syscall(Point.OPEN, 257, {6: f"/work/{number}"}, container=container))
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(16) == b""


def test_a_flood_is_read_while_the_pipeline_stands_still_and_costs_only_its_own_events(monkeypatch):
    monkeypatch.setattr(seccheck, "MAX_QUEUED_BYTES", 100_000)
    sink = Collector()

    async def scenario(path):
        feed = Feed(SecCheckSource(type="seccheck"), RedactionConfig(), sink)
        task = asyncio.create_task(seccheck.SecCheckSocket(path, "node-1", feed).run())
        await asyncio.sleep(0)
        send(path, LOUD, 5000)  # on the event loop, which therefore does nothing meanwhile
        send(path, QUIET, 5)
        await sink.holds(100)
        task.cancel()
        await asyncio.wait([task])

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        asyncio.run(scenario(Path(folder) / "socket"))

    details = [event.unmapped for event in sink.outputs]
    losses = [detail for detail in details if detail.kind is Kind.LOSS]
    assert {loss.ids.container for loss in losses} == {LOUD}
    assert len(details) - len(losses) + sum(loss.lost for loss in losses) == 5005
    assert [detail.ids.container for detail in details[:30]].count(QUIET) == 5


def test_a_quiet_sandbox_goes_before_all_the_busy_ones():
    class Interrupted(Collector):
        def take(self, outputs):
            turns.append(next(expanded(outputs)).unmapped.ids.container)
            if len(turns) == 20:
                send(path, QUIET, 1)
                time.sleep(0.2)  # for the reader thread to say so
            super().take(outputs)

    async def scenario():
        feed = Feed(SecCheckSource(type="seccheck"), RedactionConfig(), sink)
        task = asyncio.create_task(seccheck.SecCheckSocket(path, "node-1", feed).run())
        await asyncio.sleep(0)
        for number in range(8):
            send(path, str(number) * 64, 1000)
        await sink.holds(8001)
        task.cancel()
        await asyncio.wait([task])

    turns, sink = [], Interrupted()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = Path(folder) / "socket"
        asyncio.run(scenario())

    assert turns.index(QUIET) == 20
    assert len(set(turns[21:])) == 8


def test_a_connection_that_ends_while_it_is_being_accepted_does_not_end_the_reader():
    sink = Collector()

    async def scenario(path):
        feed = Feed(SecCheckSource(type="seccheck"), RedactionConfig(), sink)
        receiver, loop = seccheck.SecCheckSocket(path, "node-1", feed), asyncio.get_running_loop()

        class Interrupted(set):
            def add(self, connection):
                """The gate looks for a stream at just this moment."""
                super().add(connection)
                loop.call_soon_threadsafe(receiver.connection_of, QUIET)
                time.sleep(0.05)

        receiver._unnamed = Interrupted()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            probe.connect(str(path))
        task = asyncio.create_task(receiver.run())
        await asyncio.to_thread(send, path, QUIET, 5)
        await sink.holds(5)
        task.cancel()
        await asyncio.wait([task])

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        asyncio.run(scenario(Path(folder) / "socket"))
    assert [event.unmapped.ids.container for event in sink.outputs] == [QUIET] * 5


def test_the_source_does_not_run_on_without_its_reader_thread(monkeypatch):
    monkeypatch.setattr(seccheck.SecCheckSocket, "_accept", lambda _: 1 / 0)

    async def scenario(path):
        feed = Feed(SecCheckSource(type="seccheck"), RedactionConfig(), Collector())
        receiver = seccheck.SecCheckSocket(path, "node-1", feed)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            probe.connect(str(path))
        await asyncio.wait_for(receiver.run(), 30)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.raises(ZeroDivisionError):
        asyncio.run(scenario(Path(folder) / "socket"))


def sendto(fd=3, *, result=None, destination=0, **context):
    return syscall(Point.RAW, 44, {5: fd, 7: 100, 9: destination}, result=result, **context)


OPEN = syscall(Point.OPEN, 257, {6: "/home/agent/key"}, result=5)
RETURNED = sendto(result=100)
HELD_PACKETS = {
    "a send that repeats the last": ([RETURNED], [sendto(), RETURNED], 2),
    "the same, before it has returned": ([RETURNED], [sendto()], 1),
    "a first send": ([], [sendto(), RETURNED], 1),
    "after a read that is judged": ([RETURNED, OPEN], [sendto(), RETURNED], 1),
    "after a read that is not yet judged": ([RETURNED], [OPEN, sendto(), RETURNED], 1),
    "before a read": ([RETURNED], [sendto(), OPEN], 0),
    "after a send that is not yet judged": ([sendto()], [RETURNED, sendto()], 0),
    "on another socket": ([RETURNED], [sendto(4), sendto(4, result=100)], 1),
    "by another process": ([RETURNED], [sendto(pid=2), sendto(pid=2, result=100)], 1),
    "to a destination of its own": ([RETURNED], [sendto(destination=4096), RETURNED], 1),
    "after a drop": ([RETURNED], [sendto(dropped=1), sendto(dropped=1, result=100)], 0),
}


@pytest.mark.parametrize(("judged", "new", "deferred"), HELD_PACKETS.values(), ids=HELD_PACKETS)
def test_a_held_packet_waits_for_every_message_that_could_say_something_new(judged, new, deferred):
    connects = [
        syscall(Point.CONNECT, 42, {4: fd, 5: f"socket:[{fd}]", 6: sockaddr("192.0.2.1", 443)}) for fd in (3, 4)
    ]
    feed = Feed(SecCheckSource(type="seccheck"), RedactionConfig(), Collector())
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock,
    ):
        receiver = seccheck.SecCheckSocket(Path(folder) / "socket", "node-1", feed, gated=True)
        sock.connect(str(receiver.path))
        receiver._accept()
        for message in (HANDSHAKE, *connects, *judged):
            sock.send(message)
        connection = receiver.connection_of(CONTAINER)
        asyncio.run(receiver._map_all(wait_for_room=False))
        for message in new:
            sock.send(message)
        assert receiver.catch_up(connection).is_mapped
        assert list(connection.queue) == new[len(new) - deferred :]
        sock.recv(len(HANDSHAKE))
        sock.close()
        asyncio.run(receiver._close())
