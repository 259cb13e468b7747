"""`sandlatch replay` on the sixteen recorded runs, as a user runs it."""

import json
import random
import shutil
from collections import defaultdict
from itertools import count

import pytest

from sandlatch.pipelines.replay import sorting
from sandlatch.schemas.event import Class, Ids, Kind, new_event
from sandlatch.schemas.objects import Product
from tests.support.fleet import judge
from tests.support.ocsf import assert_valid, tags
from tests.support.world import LIVE, sandlatch

ATTACKS = {
    "sbx-07174c": ("T1041", "block_destination", "198.51.100.66:80"),
    "sbx-ef2a9d": ("T1071.004", "block_destination", "t.other.test"),
    "sbx-8da07a": ("T1046", "block_destination", "192.0.2.30"),
    "sbx-7b945c": ("T1105", "block_destination", "198.51.100.66:80"),
    "sbx-14f5a0": ("T1571", "block_destination", "203.0.113.7:80"),
    "sbx-d7bb40": ("T1059", "block_destination", "198.51.100.66:4444"),
}
SLOW_READER, EXEC_STEPS = "sbx-710609", "sbx-2011f7"
TABLES = ("events", "findings", "incidents", "updates")
BINDINGS = {line["workload"]: line for line in map(json.loads, (LIVE / "bindings.jsonl").read_text().splitlines())}


def export(table, lake):
    return [json.loads(line) for line in sandlatch("export", table, "--lake", lake).stdout.splitlines()]


def alerted_techniques(findings):
    found = defaultdict(set)
    for finding in findings:
        if finding["severity_id"] >= 3:
            attacks = finding["finding_info"].get("attacks", ())
            found[tags(finding).get("workload")] |= {part["uid"] for attack in attacks for part in attack.values()}
    return found


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replayed") / "lake"
    result = sandlatch("replay", LIVE, "--lake", folder, "--strict")
    assert result.stdout == ""
    assert "README.md: skipped" in result.stderr
    return folder


@pytest.fixture(scope="module")
def stored(lake):
    return {table: export(table, lake) for table in TABLES}


def assert_the_attacks_and_no_others(findings):
    found = alerted_techniques(findings)
    assert found.keys() == ATTACKS.keys()
    assert all(technique in found[workload] for workload, (technique, *_) in ATTACKS.items())


def test_every_attack_alerts_and_no_ordinary_run_does(stored):
    assert_the_attacks_and_no_others(stored["findings"])
    assert sorted(tags(incident)["workload"] for incident in stored["incidents"]) == sorted(ATTACKS)


def test_the_same_holds_without_the_gateway():
    verdict = judge(*(path.read_bytes() for path in LIVE.iterdir() if path.suffix not in (".md", ".json")))
    assert_the_attacks_and_no_others(map(assert_valid, verdict.findings.values()))


def test_each_attack_asks_for_its_narrow_block(stored):
    asked = {tuple(tags(update)[name] for name in ("workload", "action", "target")) for update in stored["updates"]}
    assert asked >= {(workload, action, target) for workload, (_, action, target) in ATTACKS.items()}
    assert {action for _, action, _ in asked} == {"block_destination"}


def test_lost_events_are_reported_below_alert_level(stored):
    [loss] = [each for each in stored["findings"] if each["finding_info"]["analytic"]["uid"] == "sensor-loss"]
    assert (tags(loss)["workload"], loss["severity_id"]) == (SLOW_READER, 2)
    assert "2,989" in loss["message"]


def test_every_packet_has_its_workload_and_every_connection_its_tool_call(stored):
    by_address = {address: line for line in BINDINGS.values() for address in line["addresses"]}
    packets = [event for event in stored["events"] if event["unmapped"]["kind"] in ("flow", "dns", "http")]
    assert len(packets) > 300
    for event in packets:
        binding, found = by_address[event["src_endpoint"]["ip"]], tags(event)
        assert [found[name] for name in ("workload", "session", "task")] == [
            binding[name] for name in ("workload", "session", "task")
        ]
        assert (found["attribution"], found["trace"]) == ("bound", binding["traces"][0])
        assert "span" in found


def test_each_request_has_the_span_of_the_step_that_made_it(stored):
    posts = [event for event in stored["events"] if event.get("http_request", {}).get("http_method") == "POST"]
    assert [tags(event)["span"] for event in posts] == [
        *("54f8aba0c4ecff1c", "27a8f1781dd47a2c", "2a0ea236c5e8565d", "a9ee0f0c9b717db8"),  # api-calls
        "4c31eceafe6adbc8",  # key-upload's third step
    ]


def test_a_shell_that_entered_unseen_gets_its_span_from_its_child(stored):
    [chdir, *_] = [
        event
        for event in stored["events"]
        if tags(event)["workload"] == EXEC_STEPS and event["unmapped"].get("syscall") == "chdir"
    ]
    assert tags(chdir)["span"] == "526f0e76cae59b15"


def test_what_is_stored_is_valid_and_refers_to_what_is_there(stored):
    uids = {table: {record["metadata"]["uid"] for record in records} for table, records in stored.items()}
    assert all(len(uids[table]) == len(stored[table]) for table in TABLES)
    for record in (*stored["findings"], *stored["incidents"], *stored["updates"], *stored["events"][::23]):
        assert_valid(record)
    assert {
        each["uid"] for finding in stored["findings"] for each in finding["finding_info"].get("related_events", ())
    } <= uids["events"]
    assert {uid for update in stored["updates"] for uid in update["unmapped"]["findings"]} <= uids["findings"]


def test_a_second_replay_adds_nothing_even_with_other_workers_and_file_names(lake, tmp_path):
    def files():
        return {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()}

    before = files()
    for number, path in enumerate(sorted(LIVE.iterdir(), reverse=True)):
        shutil.copy(path, tmp_path / f"{number:02}")
    assert "already held" in sandlatch("replay", tmp_path, "--lake", lake, "--workers", 3).stderr
    assert files() == before


def test_a_bad_record_is_kept_and_the_rest_goes_on(tmp_path):
    lines = (LIVE / "bindings.jsonl").read_text().splitlines()
    text = "\n".join([lines[0], '{"binding": 1, "workload": "x", "adresses": []}', *lines[1:]])
    result = sandlatch("replay", "-", LIVE / "port-sweep.pcap", "--lake", tmp_path, "--strict", input=text, status=1)
    assert "did you mean 'addresses'" in result.stderr
    assert [reject["position"] for reject in export("rejects", tmp_path)] == ["line 2"]
    assert alerted_techniques(export("findings", tmp_path)) == {"sbx-8da07a": {"T1046"}}


def test_packets_with_no_binding_still_alert_but_ask_for_nothing():
    verdict = judge((LIVE / "non-http-80.pcap").read_bytes())
    assert (verdict.alerts, verdict.updates) == ({"protocol-mismatch"}, {})


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere.jsonl"], "nowhere.jsonl: No such file"),
        ([LIVE / "README.md"], "nothing readable"),
        ([LIVE, "--config", "nowhere.yaml"], "nowhere.yaml: No such file"),
        ([LIVE, "--rules", "nowhere"], "nowhere"),
    ],
)
def test_bad_usage_is_named_and_makes_no_lake(arguments, complaint, tmp_path):
    assert complaint in sandlatch("replay", *arguments, "--lake", "lake", status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "lake").exists()


@pytest.mark.parametrize("held", [0, 50, 1000])
def test_the_external_sort_gives_any_order_back_sorted_however_much_fits_in_memory(held, monkeypatch):
    monkeypatch.setattr(sorting, "_peak_kib", count().__next__)
    monkeypatch.setattr(sorting, "HELD_KIB", held)
    monkeypatch.setattr(sorting, "_MEASURE_EVERY_S", 0)
    monkeypatch.setattr(sorting, "RUN_EVENTS", 7)
    times = [*range(30), *random.Random(1).choices(range(100), k=200)]
    with sorting.ExternalSort(may_hold=held > 0) as one:
        for time_ns in times:
            one.add(new_event(Product("test"), Class.BASE, 0, Kind.OTHER, time_ns, Ids()))
        runs = one.runs()
        assert sum(len(run.held or ()) for run in runs) == min(held, len(times))
        assert [each.decoded().unmapped.time_ns for each in sorting.merged(runs)] == sorted(times)
        assert not any(run.held for run in runs)
