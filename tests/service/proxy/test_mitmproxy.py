"""The addon in the real mitmproxy, between real TLS connections, with a run that has no gate."""

import base64
import gzip
import hashlib
import json
import re
import ssl
import subprocess

import pytest

from tests.support.gate import frozen
from tests.support.kafka import eventually
from tests.support.kubernetes import free_port
from tests.support.live import DECOY, bearer, tags
from tests.support.proxy import (
    DECOY_CONTENT,
    DECOY_KEY,
    GITHUB_TOKEN,
    Client,
    Receiver,
    answer,
    ask,
    ok,
    proxied_fleet,
)
from tests.support.world import program

pytestmark = pytest.mark.services

A_SECRET = (403, "sandlatch refused this request: it carries a secret that may not go to this destination.\n")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with proxied_fleet(tmp_path_factory.mktemp("proxy")) as made:
        key, certificate = made.folder / "host.key", made.folder / "host.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
        made.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        made.tls.load_cert_chain(certificate, key)
        made.start_mitmproxy(f"ssl_verify_upstream_trusted_ca={certificate}", "stream_large_bodies=1k")
        yield made


@pytest.fixture
def host(fleet):
    with Receiver(ok, fleet.tls) as made:
        yield made


def leases_on(client):
    run = client.fleet.run
    listed = run.http.get(f"{run.url}/v1/leases", headers=bearer("alice")).json()["leases"]
    return [each for each in listed if each["lease"]["workload"] == client.workload]


def test_a_request_waits_for_the_read_before_it_and_only_the_thief_is_refused(fleet, host):
    thief, neighbour = Client(fleet), Client(fleet)
    connections = [each.connection("localhost", host.port) for each in (thief, neighbour)]
    assert [ask(each) for each in connections] == [(200, "ok")] * 2
    with frozen(fleet.run):
        for number in range(100):
            thief.opens(f"/work/{number}")
        thief.opens(DECOY)
        for connection, body in zip(connections, (b"encrypted-key", b"ordinary-work"), strict=True):
            connection.request("POST", "/", body)
    status, reason = answer(connections[0])
    assert (status, answer(connections[1])) == (403, (200, "ok"))
    assert reason == "sandlatch refused this request: this sandbox's network access is restricted.\n"
    assert eventually(lambda: b"ordinary-work" in host.received)
    assert b"encrypted-key" not in host.received


def test_a_stolen_key_blocks_one_name_and_the_lease_is_acknowledged(fleet, host):
    thief = Client(fleet)
    connection = thief.connection("localhost", host.port)
    assert ask(connection, body=GITHUB_TOKEN) == A_SECRET  # which must not excuse the connection's next request
    thief.opens("/home/agent/.ssh/id_ed25519")
    status, reason = ask(connection, body=b"encrypted-key")
    assert (status, "this destination is blocked" in reason, host.received) == (403, True, b"")
    (held,) = eventually(lambda: [each for each in leases_on(thief) if each["acks"]])
    assert held["lease"]["target"]["domain"] == "localhost"
    assert [(ack["enforcer"], ack["status"]) for ack in held["acks"]] == [("proxy", "applied")]
    with pytest.raises(OSError, match=r"403 .*this destination is blocked"):
        thief.connection("localhost", host.port).connect()
    assert ask(Client(fleet).connection("localhost", host.port)) == (200, "ok")


def test_a_key_that_was_read_before_connecting_is_followed_too(fleet, host):
    thief = Client(fleet)
    thief.opens("/home/agent/.ssh/id_rsa")
    with pytest.raises(OSError, match="this destination is blocked"):
        thief.connection("localhost", host.port).connect()


def test_a_name_that_a_person_blocks_is_refused_in_any_mode_until_it_is_released(fleet, host):
    client = Client(fleet, "watched")
    connection = client.connection("localhost", host.port)
    assert ask(connection) == (200, "ok")
    order = {"workload": client.workload, "action": "block_destination", "target": {"domain": "LocalHost"}}
    decision = fleet.run.post("/v1/leases", "alice", json=order | {"ttl_ns": 60 * 10**9}).json()
    assert ask(connection)[0] == 403, decision
    fleet.run.post(f"/v1/leases/{decision['lease']}/release", "alice").raise_for_status()
    assert ask(connection) == (200, "ok")
    eventually(lambda: not leases_on(client))


def test_an_allowlist_holds_by_name(fleet, host):
    client = Client(fleet, "listed")
    with pytest.raises(OSError, match="403"):
        client.connection("127.0.0.1", host.port).connect()
    assert ask(client.connection("localhost", host.port), Authorization=f"token {GITHUB_TOKEN}") == (200, "ok")


def test_a_decoy_and_a_real_secret_are_refused_in_the_same_words(fleet, host):
    connection = Client(fleet).connection("localhost", host.port)
    content = DECOY_CONTENT.encode()
    assert ask(connection, body=content) == A_SECRET
    assert ask(connection, body=gzip.compress(content), Content_Encoding="gzip") == A_SECRET
    assert ask(connection, body=iter([b" " * 5000, content[:70], content[70:]])) == A_SECRET
    assert ask(connection, f"/?q={DECOY_KEY.encode().hex()}") == A_SECRET
    assert ask(connection, User_Agent=base64.b64encode(content)) == A_SECRET
    assert ask(connection, Authorization=f"Bearer {GITHUB_TOKEN}") == A_SECRET
    assert host.received == b""
    assert ask(connection, body=b"aws_secret_access_key = ...") == (200, "ok")


def test_a_body_too_large_to_inspect_goes_only_to_a_declared_host(fleet, host):
    body = b"x " * (1 << 20)
    status, reason = ask(Client(fleet).connection("localhost", host.port), body=body)
    assert (status, "too large to inspect" in reason, host.received) == (403, True, b"")
    assert ask(Client(fleet, "listed").connection("localhost", host.port), body=body) == (200, "ok")


def test_an_observed_sandbox_is_never_refused_and_an_unbound_one_is(fleet, host):
    watched = Client(fleet, "watched")
    watched.opens(DECOY)
    assert ask(watched.connection("localhost", host.port), body=DECOY_CONTENT) == (200, "ok")
    assert fleet.run.metric("proxy_requests_total", verdict="would_refuse") == 1
    with pytest.raises(OSError, match="no binding names it"):
        Client(fleet, is_bound=False).connection("localhost", host.port).connect()


def test_each_part_of_a_tunnel_is_judged(fleet):
    with Receiver(lambda data: data) as echo:
        undeclared, client = Client(fleet).tunnel(echo.port), Client(fleet, "listed")
        undeclared.sendall(b"\0opaque")
        assert undeclared.recv(99) == b""
        tunnel = client.tunnel(echo.port)
        tunnel.sendall(b"\0first")
        assert tunnel.recv(99) == b"\0first"
        tunnel.sendall(DECOY_CONTENT.encode())
        assert (tunnel.recv(99), echo.received) == (b"", b"\0first")


def switch_protocols(data):
    if not (key := re.search(rb"Sec-WebSocket-Key: (\S+)", data)):
        return b""
    accept = base64.b64encode(hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
    return b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept


def test_each_websocket_message_is_judged(fleet):
    with Receiver(switch_protocols, fleet.tls) as host:
        connection = Client(fleet).connection("localhost", host.port)
        connection.connect()
        sock = connection.sock
        sock.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert sock.recv(999).startswith(b"HTTP/1.1 101")
        handshake = len(host.received)
        for text in (b"hello", DECOY_KEY.encode()):
            sock.sendall(bytes([0x81, 0x80 | len(text)]) + bytes(4) + text)
            eventually(lambda: len(host.received) > handshake)
        while sock.recv(999):
            pass
        assert len(host.received) - handshake < len(DECOY_KEY)


def test_requests_are_stored_with_their_tool_call_and_without_secrets_and_none_passes_while_away(fleet, host):
    client = Client(fleet)
    connection = client.connection("localhost", host.port)
    assert ask(connection, "/work?n=1") == (200, "ok")
    assert ask(connection, f"/{DECOY_KEY.encode().hex()}", User_Agent=DECOY_KEY) == A_SECRET
    open_port = free_port()
    fleet.start_mitmproxy("sandlatch_away=allow", port=open_port)
    failing_open = Client(fleet).connection(proxy_port=open_port)
    fleet.run.stop()

    before = host.received
    assert (ask(connection)[0], host.received) == (503, before)
    with Receiver(ok) as plain:
        assert ask(failing_open, f"http://localhost:{plain.port}/") == (200, "ok")

    events, findings = fleet.run.export("events"), fleet.run.export("findings")
    own = [each for each in events if tags(each).get("workload") == client.workload and "http_request" in each]
    assert [(each["activity_id"], each.get("status_id")) for each in own] == [(1, None), (6, None), (6, 2)]
    assert {(tags(each)["span"], each["dst_endpoint"]["hostname"]) for each in own} == {(client.span, "localhost")}
    assert own[1]["http_request"]["url"]["path"] == "/work"
    titles = [each["finding_info"]["title"] for each in findings if tags(each).get("workload") == client.workload]
    assert titles == ["Egress proxy: a request carried the decoy key"]
    kept = json.dumps([events, findings]) + fleet.run.log + (fleet.folder / "proxy.log").read_text()
    for secret in (
        DECOY_KEY,
        DECOY_KEY.encode().hex(),
        GITHUB_TOKEN,
        base64.b64encode(DECOY_CONTENT.encode()).decode(),
    ):
        assert secret not in kept
