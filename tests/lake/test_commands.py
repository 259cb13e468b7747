"""`incidents`, `timeline`, `sql` and `fingerprint`, as a person uses them."""

import json

import pytest

from sandlatch.schemas.binding import Binding
from sandlatch.schemas.event import Kind
from sandlatch.schemas.objects import Endpoint, file_at
from tests.support.lakes import (
    event,
    exported,
    finding,
    incident,
    key_upload,
    problems,
    process,
    run,
    run_json,
    started,
    tags,
    write,
)
from tests.support.ocsf import assert_valid

EVENTS, FINDING, INCIDENT = key_upload()
UID = INCIDENT.metadata.uid


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    library = event(1.5, Kind.FILE, activity_id=14, file=file_at("/lib/libc.so.6"))
    minor = incident([finding([event(3600, tagged=tags("sbx-2"))], name="other", severity=3)], name="minor")
    write(folder, *EVENTS, library, FINDING, INCIDENT, minor)
    return folder


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["incident", "minor"]),
        ("--severity HIGH", ["incident"]),
        ("--workload sbx-2", ["minor"]),
        ("--technique t1041 --status open", ["incident", "minor"]),
        ("--technique T104", []),
        ("--status closed", []),
        ("--since 2026-03-01T09:30:00Z", ["minor"]),
        ("--since 2026-03-02", []),
        ("--since 3000w", ["incident", "minor"]),
    ],
)
def test_incidents_are_filtered(lake, options, expected):
    assert [each["message"] for each in run_json("incidents", "--lake", lake, *options.split())] == expected


def test_a_verdict_outlasts_a_replay_and_a_later_fold_which_it_does_not_hide(tmp_path):
    write(tmp_path, INCIDENT)
    run("incidents", "close", UID[:6], "--verdict", "maybe", "--lake", tmp_path, status=2)
    run("incidents", "close", UID[:6], "--verdict", "benign", "--comment", "first thought", "--lake", tmp_path)
    run("incidents", "close", UID[:6], "--verdict", "True Positive", "--analyst", "ana", "--lake", tmp_path)
    grown = incident([FINDING, finding([event(9)], name="later")], modified_s=10**9)
    assert write(tmp_path, INCIDENT, grown) == {"incidents": 1}
    (record,) = map(assert_valid, exported(tmp_path, "incidents"))
    assert (record["status_id"], record["verdict_id"], record["assignee"]) == (5, 2, {"name": "ana"})
    assert (len(record["finding_info_list"]), "comment" in record) == (2, False)
    assert "true-positive (grown since)" in run("incidents", "--lake", tmp_path).stdout
    assert problems(tmp_path) == set()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "exec exec file tool_call tool_call exec exec http finding tool_result"),
        ("--all --until 2026-03-01T09:00:02Z", "exec exec file file"),
        ("--limit 2", "http finding tool_result"),
        ("--since 2030-01-01", ""),
    ],
)
def test_a_timeline_leaves_out_routine_events_that_nothing_cites(lake, options, expected):
    moments = run_json("timeline", "sbx-1", "--lake", lake, *options.split())
    assert [moment["kind"] for moment in moments] == expected.split()


def test_a_mistyped_workload_gets_a_suggestion(lake):
    assert "did you mean sbx-1?" in run("timeline", "SBX", "--lake", lake, status=2).stderr


def test_sql_prints_a_table_or_json_and_reports_mistakes(lake):
    query = "SELECT rule, time, NULL AS nothing FROM findings;"
    assert run_json("sql", query, "--lake", lake) == [
        {"rule": "key-sent", "time": "2026-03-01T09:00:06", "nothing": None}
    ]
    assert run("sql", query, "--lake", lake).stdout.splitlines()[1].split() == ["key-sent", "2026-03-01", "09:00:06"]
    assert "tool_calls" in run("sql", "SHOW TABLES", "--lake", lake).stdout
    assert "nonsense" in run("sql", "SELECT nonsense FROM events", "--lake", lake, status=2).stderr


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_what_a_workload_wrote_is_shown_as_text(tmp_path, form):
    evil = "x\x1b[2J\x9b\u202e\x7f\r\n[bold]:smile:'$uids"
    launch = started(1, process("p", evil), tagged=tags(evil, span=evil, task=evil))
    found = finding([launch], name=evil)
    write(tmp_path, launch, found, incident([found], name=evil + "!"))
    questions = ["incidents"], ["explain", found.metadata.uid], ["timeline", evil], ["fingerprint", "default"]
    for question in (*questions, ["sql", "FROM processes"]):
        shown = run(*question, "--lake", tmp_path, *form).stdout
        assert "[2J" in shown
        assert all(line.isprintable() for line in shown.split("\n"))


def test_a_damaged_file_is_an_error_that_says_what_to_do(tmp_path):
    write(tmp_path, event(1))
    next(tmp_path.glob("events/date=2*/*")).write_bytes(b"PAR1")
    assert "evidence verify" in run("export", "events", "--lake", tmp_path, status=2).stderr


def test_a_fingerprint_lists_what_was_used_also_as_cyclonedx(lake):
    (found,) = run_json("fingerprint", "default", "--lake", lake)
    assert list(found["binaries"]) == ["/usr/bin/bash", "/usr/bin/cat", "/usr/bin/curl", "/usr/bin/python"]
    assert (found["libraries"], found["destinations"]) == ({"/lib/libc.so.6": 1}, {"files.test:80": 1})
    bill = json.loads(run("fingerprint", "default", "--cyclonedx", "--lake", lake).stdout)
    assert [each["type"] for each in bill["components"]] == ["application"] * 4 + ["library", "file"]
    assert [each["name"] for each in bill["services"]] == ["files.test:80"]
    assert "it has default" in run("fingerprint", "coding", "--lake", lake, status=2).stderr


@pytest.mark.parametrize("other", ["c", "repo:2"], ids=["run", "image"])
def test_a_run_or_an_image_is_compared_with_the_rest_of_its_cohort(tmp_path, other):
    programs = [("a", "git"), ("a", "ls"), ("a", "sed"), ("b", "git"), ("b", "ls"), ("c", "git"), ("c", "nc")]
    starts = [started(at, process(str(at), name), tagged=tags(where)) for at, (where, name) in enumerate(programs)]
    call = event(9, Kind.CONNECT, tagged=tags("c"), dst_endpoint=Endpoint("2001:db8::1", 22))
    write(tmp_path, *starts, call, Binding(binding=1, workload="c", image="repo:2"))
    (changes,) = run_json("fingerprint", "default", "--compare", other, "--lake", tmp_path)
    assert (changes["new"]["binaries"], changes["missing"]["binaries"]) == (["/usr/bin/nc"], ["/usr/bin/ls"])
    assert changes["new"]["destinations"] == ["[2001:db8::1]:22"]
