import io

import pytest

from sandlatch.connectors.packets.frames import Frame, read_frames
from sandlatch.connectors.packets.keylog import secrets_for
from sandlatch.connectors.packets.pcapng import pcapng_blocks
from sandlatch.connectors.packets.ring import PacketRing
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.capture import CaptureConfig
from sandlatch.schemas.times import END_OF_TIME, SECOND, format_time
from tests.support.packets import SERVER, START_NS, Talk, client_hello, ethernet, ip, udp, vxlan

A, B = "10.77.0.60", "10.77.0.61"
MIB = 1 << 20


def at(seconds):
    return START_NS + round(seconds * SECOND)


def frame(at_s, src=A, dst=SERVER, payload=b"data", **options):
    data = ethernet(ip(17, udp(payload, dst_port=9), src, dst, **options))
    return Frame(at(at_s), 1, data, len(data))


def binding(workload, address, from_s=-100, **fields):
    return Binding(binding=1, workload=workload, addresses=address, from_ns=format_time(at(from_s)), **fields)


def ring_of(*frames, **settings):
    ring = PacketRing(CaptureConfig(**{"folder": "unused", "before": "5s", "after": "2s"} | settings))
    ring.bind(binding("a", A))
    ring.bind(binding("b", B))
    for each in frames:
        ring.add(each)
    return ring


def saved(ring, workload, at_s=0):
    ring.alert(workload, "finding", at(at_s))
    return [each for clip in ring.tick(END_OF_TIME) for each in clip.frames]


def flood(src, dst, at_s=-1):
    return [frame(at_s, src, dst, bytes(60_000))] * 60


def test_a_clip_holds_one_workloads_frames_from_before_and_after_its_alert():
    before, after = [frame(-4), frame(-3, SERVER, A), frame(-2, B, A)], frame(1)
    ring = ring_of(frame(-6), *before, frame(-1, B))
    ring.alert("a", "finding", at(0))
    for each in (after, frame(1.5, B), frame(2.5)):
        ring.add(each)
    assert ring.tick(at(2)) == []
    assert [clip.frames for clip in ring.tick(at(3))] == [[*before, after]]


@pytest.mark.parametrize(("workload", "kept"), [("a", [frame(-2)]), ("next", [frame(-0.5)])])
def test_a_reused_address_is_split_where_it_changed_hands_even_if_the_binding_is_late(workload, kept):
    ring = ring_of(frame(-2), frame(-0.5))
    ring.bind(binding("next", A, from_s=-1))
    assert saved(ring, workload) == kept


def test_a_binding_that_comes_while_a_clip_is_open_takes_its_frames_out():
    ring = ring_of(frame(-2))
    ring.alert("a", "finding", at(0))
    ring.add(frame(1))
    ring.bind(binding("next", A, from_s=0.5))
    assert ring.tick(END_OF_TIME)[0].frames == [frame(-2)]


def test_frames_wait_for_their_binding_and_networks_are_kept_apart():
    ring = ring_of()
    ring.add(frame(-2, "172.17.0.2"), "host-1")
    ring.add(frame(-1, "172.17.0.2"), "host-2")
    ring.bind(binding("c", "172.17.0.2", network="host-1"))
    assert saved(ring, "c") == [frame(-2, "172.17.0.2")]


@pytest.mark.parametrize("ends", [(B, SERVER), (B, A), (SERVER, A), ("192.0.2.1", SERVER)], ids=str)
@pytest.mark.parametrize("cap", ["workload_memory", "memory"])
def test_no_flood_evicts_what_another_workload_sent(ends, cap):
    ring = ring_of(frame(-2), *flood(*ends), **{cap: MIB})
    assert ring.evicted
    assert ring.size <= MIB
    ring.alert("a", "finding", at(-2))
    assert frame(-2) in ring.tick(END_OF_TIME)[0].frames


def test_a_flood_after_an_alert_fills_the_clip_but_leaves_what_came_before():
    ring = ring_of(frame(-2), workload_memory=MIB)
    ring.alert("a", "finding", at(0))
    for each in flood(A, SERVER, at_s=1):
        ring.add(each)
    (clip,) = ring.tick(END_OF_TIME)
    assert clip.frames[0] == frame(-2)
    assert 0 < clip.left_out == 61 - len(clip.frames)


def test_a_second_alert_extends_the_open_clip():
    ring = ring_of(frame(-1))
    ring.alert("a", "first", at(0))
    ring.alert("a", "second", at(1.5))
    ring.add(frame(3))
    assert [(clip.finding, clip.frames) for clip in ring.tick(END_OF_TIME)] == [("first", [frame(-1), frame(3)])]


def test_frames_outlast_a_late_alert_and_then_expire():
    ring = ring_of(frame(-1))
    ring.tick(at(35))
    assert saved(ring, "a") == [frame(-1)]
    assert ring.size == 0


def test_fragments_and_tunnels_are_kept_but_a_sandbox_cannot_wrap_a_frame_as_its_neighbours():
    fragment = frame(-3, fragment=(1480, True))
    overlay = frame(-2, "192.0.2.1", "192.0.2.2", vxlan(frame(0).data))
    wrapped = frame(-1, B, SERVER, vxlan(frame(0).data))
    assert saved(ring_of(fragment, overlay, wrapped, Frame(at(-1), 1, b"short", 5)), "a") == [fragment, overlay]


def test_a_written_file_reads_back_to_the_nanosecond():
    frames = [frame(0.000000123, payload=b"odd"), Frame(at(1), 101, ip(17, udp(b"snapped")), 1500)]
    assert list(read_frames(io.BytesIO(b"".join(pcapng_blocks(frames, "é", b"secrets\n"))))) == frames


def test_a_hello_is_found_behind_a_proxy_request_and_across_segments():
    hello = client_hello("files.example.test")
    talk = Talk().open().send(b"CONNECT files.example.test:443 HTTP/1.1\r\n\r\n").send(hello[:20]).send(hello[20:])
    ours, other = (b"CLIENT_RANDOM %s %s\r\n" % (digit * 64, b"ab" * 48) for digit in (b"0", b"1"))
    assert secrets_for(talk.frames, io.BytesIO(b"# a comment\n" + other + ours + ours[:-30])) == ours
