"""Whole captures: against the schema, against tshark, and damaged."""

import random
import subprocess
from collections import Counter

import pytest

from sandlatch.connectors.base import Draft
from sandlatch.schemas.event import decode_event, encode
from sandlatch.schemas.uids import uid_of
from tests.support import packets as p
from tests.support import world
from tests.support.inputs import normalized
from tests.support.ocsf import assert_valid

RECORDED = sorted([*world.LIVE.glob("*.pcap*"), *world.CASES.glob("*.pcap*")])
SAMPLES = sorted(world.SHARED.glob("samples/pcap/*.pcap*"))
FIELDS = (
    "frame.len", "tcp.stream", "tcp.srcport", "udp.stream", "udp.srcport", "icmp.type", "icmpv6.type",
    "dns.qry.name", "http.request.method", "http.host", "tls.handshake.extensions_server_name",
)  # fmt: skip


def built():
    hello = p.client_hello("tls.example.test")
    talks = [
        p.Talk().open().send(p.GET[:30]).send(p.GET[30:] + p.GET).reply(p.OK + p.OK).close(),
        p.Talk(seq=9_000_000).open().send(p.GET).packet(1, flags=p.RST),
        p.Talk("2001:db8::1", "2001:db8::2", (40001, 443), 2**32 - 9).open().send(hello[:99]).send(hello[99:]).close(),
        p.Talk(ports=(40002, 53)).open().send(p.sized(p.dns("tcp.example.test"))).close(),
        p.Talk(ports=(40003, 23)).packet(0, flags=p.SYN).packet(1, flags=p.RST | p.ACK),
    ]
    inner = p.ethernet(p.ip(17, p.udp(p.dns("inner.example.test"))))
    outer = p.ethernet(p.ip(17, p.udp(p.vxlan(inner), 50000, 4789)), vlans=(7,))
    return p.pcapng(p.timed(*(frame.data for talk in talks for frame in talk.frames), outer))


def seen_by_tshark(capture):
    command = [world.program("tshark"), "-n", "-r", "-", "-T", "fields", *(f"-e{field}" for field in FIELDS)]
    output = subprocess.run(command, input=capture, capture_output=True, check=True).stdout.decode()
    packets, sizes, names = Counter(), Counter(), Counter()
    for line in output.splitlines():
        row = {field: text.split(",") if text else [] for field, text in zip(FIELDS, line.split("\t"), strict=True)}
        if row["icmp.type"] or row["icmpv6.type"]:  # tshark also dissects the packet that an error quotes
            continue
        for protocol in ("tcp", "udp"):
            for stream, port in zip(row[f"{protocol}.stream"], row[f"{protocol}.srcport"], strict=True):
                packets[protocol, int(port), stream] += 1
                sizes[protocol, int(port), stream] += int(row["frame.len"][0])
        names.update(("dns", name.lower()) for name in row["dns.qry.name"])
        names.update(("sni", name) for name in row["tls.handshake.extensions_server_name"])
        hosts = (host.partition(":")[0] for host in row["http.host"])
        names.update(zip(row["http.request.method"], hosts, strict=True))
    return sorted((*key[:2], packets[key], sizes[key]) for key in packets), names


def seen_by_us(capture):
    directions, names = [], Counter()
    for event in p.events(capture):
        if event.traffic and event.src_endpoint.port is not None:
            protocol, traffic = event.connection_info.protocol_name, event.traffic
            directions.append((protocol, event.src_endpoint.port, traffic.packets_out, traffic.bytes_out))
            directions.append((protocol, event.dst_endpoint.port, traffic.packets_in, traffic.bytes_in))
        if event.traffic and event.tls and event.tls.sni:
            names["sni", event.tls.sni] += 1
        if event.query:
            names["dns", event.query.hostname] += 1
        if event.http_request:
            names[event.http_request.http_method, event.http_request.url.hostname] += 1
    return sorted(direction for direction in directions if direction[2]), names


@pytest.mark.services
@pytest.mark.parametrize("path", RECORDED + SAMPLES, ids=lambda path: path.name)
def test_recordings_agree_with_tshark(path):
    assert seen_by_us(path.read_bytes()) == seen_by_tshark(path.read_bytes())


@pytest.mark.services
def test_a_built_capture_agrees_with_tshark():
    directions, names = seen_by_us(built())
    assert (len(directions), names.total()) == (12, 6)
    assert (directions, names) == seen_by_tshark(built())


@pytest.mark.parametrize("path", RECORDED + SAMPLES, ids=lambda path: path.name)
def test_events_are_valid_and_distinct(path):
    drafts = p.read(path.read_bytes())
    assert len({uid_of(*draft.identity) for draft in drafts}) == len(drafts) > 0
    for event in {event.type_uid: event for event in normalized(path.read_bytes())[0]}.values():
        assert_valid(event)


@pytest.mark.parametrize("seed", range(4))
def test_damage_never_raises(seed):
    rng = random.Random(seed)
    captures = [built(), *(path.read_bytes()[:4000] for path in RECORDED + SAMPLES)]
    for _ in range(300):
        damaged = bytearray(rng.choice(captures))
        for _ in range(rng.choice([1, 5, 40])):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 0xFF, 0xC0, rng.randrange(256)])
        for item in p.read(bytes(damaged)):
            if isinstance(item, Draft):
                assert encode(decode_event(encode(item.event))) == encode(item.event)
