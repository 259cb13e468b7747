import pytest

from sandlatch.connectors.packets import dissector
from sandlatch.connectors.packets.dissector import Dissector
from sandlatch.schemas.times import HOUR, MILLISECOND, MINUTE, SECOND
from tests.support import packets as p
from tests.support.ocsf import assert_valid
from tests.support.packets import ACK, GET, OK, RST, SYN, Talk

ENDINGS = {
    "closed": (Talk().open().send(GET).reply(OK).close(), 2),
    "reset twice": (Talk().open().packet(1, flags=RST).packet(1, flags=RST), 3),
    "unanswered": (Talk().packet(0, flags=SYN, seq=1).wait(SECOND).packet(0, flags=SYN, seq=1), 4),
    "refused": (Talk().packet(0, flags=SYN).packet(1, flags=RST | ACK), 5),
    "still open": (Talk().open().send(GET), 2),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_connection_has_one_first_and_one_last_event(name):
    talk, activity = ENDINGS[name]
    first, *between, last = found = p.events(talk.frames)
    assert (first.activity_id, last.activity_id) == (1, activity)
    assert not any(event.traffic for event in [first, *between])
    assert (last.traffic.packets, last.traffic.bytes) == (len(talk.frames), sum(f.length for f in talk.frames))
    assert (last.unmapped.time_ns, last.unmapped.sent) == (talk.frames[-1].time_ns, None)
    assert len({assert_valid(event)["connection_info"]["uid"] for event in found}) == 1
    assert {(e.src_endpoint.mac, e.unmapped.ids.address, e.unmapped.ids.peer_address) for e in found} == {
        (p.CLIENT_MAC, p.CLIENT, p.SERVER)
    }


def test_icmp_unreachable_is_a_refusal():
    probe = p.ip(17, p.udp(b"", dst_port=161))
    error = p.ip(1, b"\3\3" + bytes(6) + probe, p.SERVER, p.CLIENT)
    (last,) = p.totals(p.timed(p.ethernet(probe), p.ethernet(error)))
    assert (last.activity_id, last.dst_endpoint.port, last.unmapped.extra["icmp_code"]) == (5, 161, 3)


def test_the_payload_of_a_ping_counts_as_sent():
    assert p.bytes_sent(p.timed(p.ethernet(p.ip(1, b"\x08" + bytes(7 + 900))))) == 900


def test_reused_ports_are_a_new_connection():
    first = Talk().open().close()
    second = Talk(seq=9_000_000, time_ns=first.time_ns).open().close()
    assert len({event.connection_info.uid for event in p.totals(first.frames + second.frames)}) == 2


def test_a_dns_exchange_is_three_events():
    answer = p.ip(17, p.udp(p.dns("a.test", []), 53, 40000), p.SERVER, p.CLIENT)
    found = p.events(p.timed(p.ethernet(p.ip(17, p.udp(p.dns("a.test")))), p.ethernet(answer)))
    assert [(e.type_uid, e.src_endpoint.ip) for e in found] == [(uid, p.CLIENT) for uid in (400301, 400302, 400102)]


def test_payload_is_reported_about_four_times_a_second_at_the_time_that_it_was_sent():
    talk = Talk().open()
    for _ in range(200):
        talk.send(b"\xee" * 100).wait(9 * MILLISECOND)
    reports = [event for event in p.events(talk.wait(MINUTE).close().frames) if event.unmapped.sent]
    assert 8 <= len(reports) <= 10
    assert sum(event.unmapped.sent for event in reports) == 20_000
    assert [reports[0].unmapped.time_ns, reports[-1].unmapped.time_ns] == [talk.frames[n].time_ns for n in (3, 202)]


def test_a_tick_reports_what_was_held_back_and_then_ends_an_idle_connection():
    talk, live = Talk().open().send(GET).send(GET), Dissector()
    for frame in talk.frames:
        live.feed(frame)
    assert live.tick(talk.time_ns) == []
    assert [draft.event.unmapped.sent for draft in live.tick(talk.time_ns + SECOND)] == [len(GET)]
    assert [draft.event.unmapped.extra for draft in live.tick(talk.time_ns + HOUR)] == [{"ended": "idle"}]
    assert live.close() == []


@pytest.mark.parametrize(
    ("talk", "protocol"),
    [
        (Talk().reply(b"\xee" * 100).send(b"\xee" * 100), None),
        (Talk(ports=(80, 50000)).send(GET), "http"),
        (Talk(ports=(80, 50000)).reply(OK), "http"),
        (Talk().packet(1, flags=SYN | ACK), None),
    ],
)
def test_the_opener_is_inferred_in_mid_stream_and_nothing_is_called_unknown(talk, protocol):
    (last,) = p.totals(talk.frames)
    assert (last.src_endpoint.ip, last.app_protocol_name) == (p.CLIENT, protocol)


def test_a_forged_reset_hides_no_bytes():
    talk = Talk(ports=(80, 50000)).open().packet(0, flags=RST).wait(MINUTE).send(b"\xee" * 100)
    assert [(e.src_endpoint.ip, e.unmapped.sent) for e in p.events(talk.frames) if e.unmapped.sent] == [(p.CLIENT, 100)]


def test_a_low_source_port_hides_no_datagram_once_the_capture_is_under_way():
    late = p.timed(p.ethernet(p.ip(17, p.udp(b"\xee" * 100, 53, 50000))), start_ns=p.START_NS + HOUR)
    assert p.bytes_sent(Talk().open().close().frames + late) == 100


def test_segments_far_ahead_do_not_blind_the_parser():
    talk = Talk().open()
    for number in range(1100):
        talk.packet(0, b"x", seq=10**8 + 2 * number)
    assert len(p.requests(talk.send(GET).frames)) == 1


def syn(source, port):
    return Talk(source, ports=(40000, port)).packet(0, flags=SYN).frames


FLOODS = {
    "ports": ("MAX_FLOWS_PER_SOURCE", 10, lambda n: syn("10.77.0.66", n)),
    "forged addresses": ("MAX_FLOWS", 10, lambda n: syn(f"10.9.0.{n}", 80)),
    "unfinished heads": (
        "MAX_HELD_BYTES_PER_SOURCE",
        10_000,
        lambda n: Talk("10.77.0.66", ports=(40000, n)).open().send(GET[:-2] + b"x" * 1000).frames,
    ),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_evicts_only_its_own_connections_and_says_so(name, monkeypatch):
    limit, value, make = FLOODS[name]
    monkeypatch.setattr(dissector, limit, value)
    neighbour = Talk().open().send(GET[:30]).send(GET[30:]).close().frames
    found = p.events(neighbour[:4] + [frame for n in range(1, 100) for frame in make(n)] + neighbour[4:])
    evicted = [e.src_endpoint.ip for e in found if (e.unmapped.extra or {}).get("ended") == "evicted"]
    assert len(evicted) >= 89
    assert p.CLIENT not in evicted
    assert [e.traffic.packets for e in found if e.traffic and e.src_endpoint.ip == p.CLIENT] == [len(neighbour)]
    assert len([assert_valid(event) for event in found if event.unmapped.kind == "loss"]) == 1


def test_a_forged_syn_ack_does_not_make_the_opener_look_like_the_responder():
    talk = Talk().packet(0, flags=SYN | ACK, seq=1000).open().send(GET)
    assert [event.src_endpoint.ip for event in p.events(talk.frames) if event.unmapped.sent] == [p.CLIENT]
