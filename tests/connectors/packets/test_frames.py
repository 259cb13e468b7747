import io
import struct

import pytest
from msgspec.structs import replace

from sandlatch.connectors.base import Unreadable
from sandlatch.connectors.packets.frames import is_capture, read_frames
from tests.support.packets import GET, START_NS, Talk, block, events, pcap, pcapng
from tests.support.world import CASES

FRAMES = Talk().open().send(GET).frames
WRITTEN = {
    "pcap": pcap(FRAMES),
    "pcap, big-endian": pcap(FRAMES, ">"),
    "pcap, nanoseconds": pcap(FRAMES, nano=True),
    "pcap, big-endian nanoseconds": pcap(FRAMES, ">", nano=True),
    "pcap files joined with cat": pcap(FRAMES[:2]) + pcap(FRAMES[2:]),
    "pcapng": pcapng(FRAMES),
    "pcapng, big-endian milliseconds": pcapng(FRAMES, ">", resolution=3),
    "pcapng with an offset": pcapng(FRAMES, offset_s=1_700_000_000),
    "pcapng sections that differ": pcapng(FRAMES[:2], ">", 6) + block(99, b"odd", ">") + pcapng(FRAMES[2:]),
}


def frames_of(data):
    return list(read_frames(io.BytesIO(data)))


@pytest.mark.parametrize("name", WRITTEN)
def test_every_way_of_writing_a_capture_gives_the_same_frames(name):
    assert is_capture(WRITTEN[name])
    assert frames_of(WRITTEN[name]) == FRAMES


def test_a_resolution_may_be_a_power_of_two():
    frame = replace(FRAMES[0], time_ns=START_NS + 500_000_000)
    assert frames_of(pcapng([frame], resolution=0x8A)) == [frame]


def test_simple_and_obsolete_packet_blocks_are_read():
    first = FRAMES[0]
    simple = block(3, struct.pack("<I", first.length) + first.data)
    obsolete = block(2, struct.pack("<HH4I", 0, 9, *divmod(START_NS, 2**32), first.length, first.length) + first.data)
    assert frames_of(pcapng([first]) + simple + obsolete) == [first] * 3


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("kept", [3, 20, 60])
def test_a_last_packet_cut_short_costs_only_itself(write, kept):
    *frames, last = frames_of(write(FRAMES)[: len(write(FRAMES[:-1])) + kept])
    assert frames == FRAMES[:-1]
    assert "cut short" in last.reason


def test_a_huge_length_is_refused_without_being_read():
    assert "claims" in frames_of(pcap(FRAMES) + struct.pack("<4I", 1, 1, 2**32 - 1, 1))[-1].reason
    assert "claims" in frames_of(pcapng(FRAMES) + struct.pack("<3I", 6, 2**32 - 4, 0))[-1].reason


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_packet_over_the_limit_costs_only_itself(write):
    refused, *rest = frames_of(write([replace(FRAMES[0], data=bytes(17 << 20), length=17 << 20), *FRAMES]))
    assert ("over the limit" in refused.reason, rest) == (True, FRAMES)


def test_a_packet_on_an_unknown_interface_is_skipped_and_the_rest_goes_on():
    first, bad, *rest = frames_of(pcapng(FRAMES[:1]) + block(6, struct.pack("<5I", 4, 0, 0, 0, 0)) + pcapng(FRAMES[1:]))
    assert isinstance(bad, Unreadable)
    assert [first, *rest] == FRAMES


def test_each_interface_has_its_own_link_type_and_clock():
    found = events((CASES / "multi-interface.pcapng").read_bytes(), "dns")
    assert [(event.query.hostname, event.time) for event in found] == [
        ("first.example.test", 1790000000250),
        ("second.example.test", 1790000001750),
    ]


def test_text_that_starts_with_blank_lines_is_not_a_capture():
    assert not is_capture(b'\n\r\r\n{"binding": 1}')
