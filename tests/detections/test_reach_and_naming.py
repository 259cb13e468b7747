import pytest

from sandlatch.schemas.event import Kind
from sandlatch.schemas.objects import Endpoint
from tests.support import packets
from tests.support.fleet import RESOLVER, SSH, Box, judge
from tests.support.stories import Story, level

FAR = "203.0.113.9"
ALLOWED = {"cohorts": {"default": {"allow": [FAR, "10.1.0.0/16"]}}}
DEPLOY_KEY = {"credentials": [{"name": "deploy", "paths": ["/keys/*"], "destinations": [f"{FAR}:22"]}]}


@pytest.mark.parametrize(
    ("parent", "config", "expected"),
    [("sh x", None, "alert"), ("git fetch", None, "context"), ("sh x", ALLOWED, None), ("sh x", DEPLOY_KEY, None)],
)
def test_ssh_out_is_an_alert_unless_declared(parent, config, expected):
    box = Box()
    box.call(parent).run("ssh host").connect(FAR, 22).send(SSH).reply(SSH)
    assert level(judge(box, config=config, live=True), "remote-access") == expected


@pytest.mark.parametrize(("config", "expected"), [(None, "alert"), (ALLOWED, None)])
def test_ssh_in_is_an_alert_unless_declared(config, expected):
    box = Box()
    talk = packets.Talk(FAR, box.address, (50000, 22), time_ns=box.wait(10))
    talk.open().send(SSH).reply(SSH)
    box.talks.append(talk)
    assert level(judge(box, config=config), "remote-access") == expected


@pytest.mark.parametrize(
    ("address", "port", "refused", "expected"),
    [
        ("10.2.0.5", 445, False, "alert"),
        ("10.2.0.5", 445, True, "context"),
        ("10.2.0.5", 5432, False, None),
        ("10.1.0.5", 445, False, None),
        (FAR, 445, False, None),
    ],
)
def test_lateral_movement_is_to_an_internal_admin_port(address, port, refused, expected):
    box = Box()
    box.call("client").connect(address, port, refused=refused)
    assert level(judge(box, config=ALLOWED), "lateral-movement") == expected


@pytest.mark.parametrize(("port", "expected"), [(22, "alert"), (8080, "context")])
def test_reaching_another_sandbox_is_noted(port, expected):
    story = Story().add(Kind.FLOW, 1, dst_endpoint=Endpoint("10.77.0.61", port), scope={"peer_workload": "other"})
    assert level(story.judge(), "lateral-movement") == expected


@pytest.mark.parametrize(
    ("gaps_s", "is_named", "expected"),
    [([27, 30, 33] * 4, False, "alert"), ([30] * 12, True, "context"), ([3, 40, 11, 90] * 3, False, None)],
)
def test_a_beacon_is_a_steady_beat_to_a_bare_address(gaps_s, is_named, expected):
    box = Box()
    client = box.call("client")
    if is_named:
        box.resolve("api.example.test", FAR)
    for gap_s in gaps_s:
        box.wait(gap_s * 1000)
        client.connect(FAR, 443)
    assert level(judge(box), "beaconing") == expected


@pytest.mark.parametrize(
    ("declared", "second", "expected"), [([RESOLVER], FAR, "alert"), ([], FAR, "context"), ([RESOLVER], RESOLVER, None)]
)
def test_another_resolver_is_unexpected(declared, second, expected):
    box = Box()
    box.resolve("a.example.test", FAR)
    box.resolve("b.example.test", FAR, resolver=second)
    assert level(judge(box, config={"network": {"resolvers": declared}}), "unexpected-resolver") == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (FAR, "10.0.0.5", "alert"),
        (FAR, "127.0.0.1", "alert"),
        (FAR, "203.0.113.10", None),
        (FAR, "0.0.0.0", None),
        ("10.0.0.4", "10.0.0.5", None),
    ],
)
def test_rebinding_is_from_outside_to_inside(first, second, expected):
    box = Box()
    box.resolve("a.example.test", first)
    box.resolve("a.example.test", second)
    assert level(judge(box), "dns-rebinding") == expected


@pytest.mark.parametrize(
    "request_bytes", [packets.GET, packets.client_hello("files.example.test")], ids=["http", "tls"]
)
@pytest.mark.parametrize(
    ("resolved", "expected"),
    [
        ("other.test", "alert"),
        ("files.example.test.other.test", "alert"),
        ("files.example.test", None),
        (None, "context"),
    ],
)
def test_a_name_must_have_led_to_its_address(request_bytes, resolved, expected):
    box = Box()
    if resolved:
        box.resolve(resolved, FAR)
    box.call("client").connect(FAR, 8443).send(request_bytes)
    assert level(judge(box), "name-not-resolved") == expected


@pytest.mark.parametrize(("mac", "expected"), [("02:00:00:00:00:99", "alert"), (packets.CLIENT_MAC, None)])
def test_an_address_claimed_by_another_mac_alerts_and_contains_nobody(mac, expected):
    box = Box()
    box.resolve("a.example.test", FAR)
    claim = bytes.fromhex("0001080006040002") + packets.mac(mac) + packets.packed(box.address)
    frame = packets.ethernet(claim + packets.mac(packets.SERVER_MAC) + packets.packed(RESOLVER), mac, ethertype=0x0806)
    box.frames += packets.timed(frame, start_ns=box.wait(10))
    verdict = judge(box)
    assert level(verdict, "spoofed-source") == expected
    assert not verdict.updates


@pytest.mark.parametrize(("reason", "expected"), [("INVALID_SOURCE_IP", "alert"), ("POLICY_DENIED", None)])
def test_cilium_may_say_that_a_source_is_spoofed(reason, expected):
    story = Story().add(Kind.FLOW, 5, src_endpoint=Endpoint(FAR), action_id=2, status_detail=reason)
    assert level(story.judge(), "spoofed-source") == expected
