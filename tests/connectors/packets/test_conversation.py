import random

import pytest
from msgspec.structs import replace

from sandlatch.connectors.packets.dns import parse_dns
from tests.support import packets as p
from tests.support.ocsf import assert_valid
from tests.support.packets import GET, OK, Talk

CONNECT = b"CONNECT Api.Example.test:443 HTTP/1.1\r\nHost: decoy.test\r\n\r\n"
UPGRADE = GET[:-2] + b"Upgrade: websocket\r\n\r\n"
CHUNKED = b"POST /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x;x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(GET), GET)
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
NOISE = random.Random(1).randbytes(200)

DIALOGUES = {  # the protocol, and each side's turns, the client first
    "keep-alive": ("http", GET, OK, CHUNKED + GET, OK + OK),
    "a very long target": ("http", b"GET /" + b"a" * 900 + b" HTTP/1.1\r\n\r\n"),
    "a lower-case method": ("http", b"get /" + b"a" * 40 + b" HTTP/1.1\n\n"),
    "h2c": ("http", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + NOISE),
    "tls": ("tls", p.client_hello("a.test", record_bytes=100)),
    "tls through a proxy": ("tls", CONNECT, ESTABLISHED, p.client_hello("a.test")),
    "tls before the proxy answers": ("tls", CONNECT + p.client_hello("a.test"), ESTABLISHED),
    "ssh through a proxy": ("ssh", CONNECT, ESTABLISHED + b"SSH-2.0-s\r\n", b"SSH-2.0-c\r\n"),
    "noise through a proxy": ("unknown", CONNECT, ESTABLISHED, NOISE),
    "a proxy that refuses": ("http", CONNECT, b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n", GET),
    "websocket": ("websocket", UPGRADE, b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n", NOISE),
    "dns": ("dns", p.sized(p.dns("a" * 60 + ".test")) + p.sized(p.dns("b.test")), p.sized(p.dns("b.test", []))),
    "rdp": ("rdp", bytes.fromhex("030000130ee000000000000100080003000000")),
    "smtp": ("smtp", b"", b"220 a host with a greeting that names nothing\r\n", b"EHLO me\r\n"),
    "ftp": ("ftp", b"", b"220 ready\r\n", b"USER me\r\n"),
    "imap": ("imap", b"", b"* OK ready\r\n"),
    "pop3": ("pop3", b"", b"+OK ready\r\n"),
    "mysql": ("mysql", b"", b"\x4a\0\0\0\x0a8.4.0\0" + NOISE),
    "postgres": ("postgres", bytes.fromhex("0000000804d2162f"), b"N"),
    "redis": ("redis", b"*1\r\n$4\r\nPING\r\n", b"+PONG\r\n"),
    "mongodb": ("mongodb", bytes.fromhex("40000000 01000000 00000000 dd070000")),
    "socks": ("socks", b"\5\1\0", b"\5\0"),
    "git": ("git", b"0032git-upload-pack /r.git\0host=a.test\0"),
    "mqtt": ("mqtt", b"\x10\x0c\0\4MQTT\4\2\0\x3c\0\0"),
    "amqp": ("amqp", b"AMQP\0\0\x09\1"),
    "kafka": ("kafka", p.sized(b"\0\x12\0\3\0\0\0\1" + p.sized(b"rdkafka"), 4)),
    "noise that a web server rejects": ("unknown", NOISE, b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    "a shell": ("unknown", b"", b"id\n", b"uid=0(root)\n"),
    "too little to judge": (None, b"hi"),
}


def talk_of(*turns):
    talk = Talk(ports=(40000, 4444)).open()
    for number, turn in enumerate(turns):
        talk.packet(number % 2, turn)
    return talk.close().frames


def shredded(turns, rng):
    """The same bytes in small segments: shuffled, overlapping, repeated, and across the end of the sequence space."""
    talk = Talk(ports=(40000, 4444), seq=2**32 - rng.randrange(1, 60)).open()
    for number, turn in enumerate(turns):
        side, at, spans = number % 2, 0, []
        while at < len(turn):
            end = at + rng.choice([1, 2, 7, 40, 300])
            spans += [(max(0, at - rng.choice([0, 0, 5])), end)] * rng.choice([1, 1, 2])
            at = end
        if rng.random() < 0.5:
            rng.shuffle(spans)
        for start, end in spans:
            talk.packet(side, turn[start:end], seq=talk.seq[side] + start)
        talk.seq[side] += len(turn)
    return talk.close().frames


def meaning(frames):
    found = p.events(frames)
    messages = [(e.http_request, e.http_response, e.query) for e in found if e.unmapped.kind != "flow"]
    last = found[-1]
    return messages, last.app_protocol_name, last.tls, last.unmapped.extra, sum(e.unmapped.sent or 0 for e in found)


@pytest.mark.parametrize("name", DIALOGUES)
def test_the_protocol_is_told_from_the_payload(name):
    protocol, *turns = DIALOGUES[name]
    found = [assert_valid(event) for event in p.events(talk_of(*turns))]
    assert found[-1].get("app_protocol_name") == protocol
    assert found[-1]["class_uid"] == {"ssh": 4007, "rdp": 4005}.get(protocol, 4001)
    assert found[-1].get("tls") == ({"version": "1.3", "sni": "a.test"} if protocol == "tls" else None)
    assert p.bytes_sent(talk_of(*turns)) == sum(map(len, turns[::2]))


@pytest.mark.parametrize("name", DIALOGUES)
def test_segmentation_changes_nothing(name):
    _, *turns = DIALOGUES[name]
    expected = meaning(talk_of(*turns))
    for seed in range(25):
        assert meaning(shredded(turns, random.Random(seed))) == expected, seed


DATAGRAMS = {
    "quic": b"\xc3\0\0\0\1\x08" + NOISE,
    "ntp": b"\x23" + bytes(47),
    "stun": b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12),
    "dhcp": b"\1\1\6" + bytes(233) + b"\x63\x82\x53\x63\xff",
    "dns": p.dns("a.test"),
    "unknown": p.dns("a.test") + b"smuggled",
}


@pytest.mark.parametrize("protocol", DATAGRAMS)
def test_datagrams_are_told_from_the_payload(protocol):
    (last,) = p.totals(p.timed(p.ethernet(p.ip(17, p.udp(DATAGRAMS[protocol])))))
    assert last.app_protocol_name == protocol


def test_the_first_report_of_a_split_hello_has_the_name():
    hello = p.client_hello("A.test")
    (report,) = [e for e in p.events(Talk().open().send(hello[:300]).send(hello[300:]).frames) if e.unmapped.sent]
    assert report.tls.sni == "a.test"


def test_both_ssh_banners_are_kept():
    (last,) = p.totals(talk_of(b"SSH-2.0-client\r\n", b"SSH-2.0-server\r\n"))
    assert last.unmapped.extra == {"client_banner": "SSH-2.0-client", "server_banner": "SSH-2.0-server"}


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (GET, ("files.example.test", None, "/a", "b=1")),
        (CONNECT, ("api.example.test", 443, None, None)),
        (b"GET http://u:pw@real.test/x HTTP/1.1\r\nHost: decoy.test\r\n\r\n", ("real.test", 80, "/x", None)),
        (b"GET / HTTP/1.1\nhOsT:[::1]:8080\n\n", ("::1", 8080, "/", None)),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 500 + b"Host: late.test\r\n\r\n", ("late.test", None, "/", None)),
    ],
    ids=["origin", "connect", "absolute", "bare line feeds", "host after padding"],
)
def test_a_request_names_its_real_destination(head, expected):
    (request,) = p.requests(talk_of(head))
    assert (request.url.hostname, request.url.port, request.url.path, request.url.query_string) == expected


def test_a_body_is_never_taken_for_a_request():
    post = b"POST /p HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(GET), GET)
    found = p.requests(talk_of(post + CHUNKED + GET))
    assert [(r.url.path, r.body_length) for r in found] == [("/p", len(GET)), ("/c", None), ("/a", None)]


def test_responses_are_paired_with_their_requests():
    answers = OK[:-2] + b"HTTP/1.1 100 Continue\r\n\r\n" + OK
    found = [e for e in p.events(talk_of(b"HEAD /h HTTP/1.1\r\n\r\n" + GET, answers)) if e.http_response]
    assert [(e.http_response.code, e.unmapped.extra["path"]) for e in found] == [(200, "/h"), (100, "/a"), (200, "/a")]
    assert not any(event.http_request for event in found)


def test_an_odd_method_and_a_traceparent_are_kept():
    head = b"PROPFIND / HTTP/1.1\r\ntraceparent: 00-%s-%s-01\r\n\r\n" % (b"a" * 32, b"b" * 16)
    (event,) = p.events(talk_of(head), "http")
    assert (event.activity_id, event.unmapped.extra["method"]) == (99, "PROPFIND")
    assert (event.unmapped.ids.trace, event.unmapped.ids.span) == ("a" * 32, "b" * 16)


def test_snapped_packets_keep_their_sizes_and_what_was_captured_of_each_request():
    head = GET[:-2] + b"Cookie: " + b"c" * 200 + b"\r\n\r\n"
    frames = [replace(frame, data=frame.data[:128]) for frame in talk_of(head, OK, head)]
    assert [request.url.hostname for request in p.requests(frames)] == ["files.example.test"] * 2
    assert p.bytes_sent(frames) == 2 * len(head)


def test_a_segment_that_the_capture_lost_costs_only_its_request():
    frames = talk_of(GET, OK, GET, OK, GET, OK)
    del frames[5]
    assert len(p.requests(frames)) == 2


def test_dns_answers():
    answers = [(5, b"\3cdn\xc0\x0c"), (1, p.packed("192.0.2.1")), (28, p.packed("2001:db8::1")), (16, b"\2a\0\1b")]
    message = parse_dns(p.dns("A.test", answers, rcode=3))
    assert (message.questions[0].hostname, message.rcode) == ("a.test", 3)
    assert [(answer.type, answer.rdata) for answer in message.answers] == [
        ("CNAME", "cdn.a.test"),
        ("A", "192.0.2.1"),
        ("AAAA", "2001:db8::1"),
        ("TXT", "a\\000b"),
    ]


def test_odd_bytes_in_a_name_are_escaped():
    assert parse_dns(p.dns([b"a.\x1b\xff", b"test"])).questions[0].hostname == "a\\046\\027\\255.test"


def test_a_compression_loop_is_not_dns():
    assert parse_dns(p.dns("a")[:12] + b"\xc0\x0c\0\1\0\1") is None


def test_random_bytes_are_never_dns():
    rng = random.Random(2)
    assert not any(parse_dns(rng.randbytes(rng.randrange(300))) for _ in range(50_000))
