import errno
import json
import subprocess
import sys
import time

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandlatch.lake.storage import event_tables, recent, writer
from sandlatch.lake.storage.store import LocalStore
from sandlatch.lake.storage.views import open_lake
from sandlatch.lake.storage.writer import LakeWriter
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.lake import LakeConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Kind, encode
from sandlatch.schemas.findings import Action, Target
from sandlatch.schemas.objects import Process
from sandlatch.schemas.policy import Ack, AckStatus, Decision, Lease, LeaseState, Outcome, Sandbox
from sandlatch.schemas.reject import Reject
from tests.support.lakes import (
    START_NS,
    event,
    exported,
    files_of,
    finding,
    key_upload,
    opened_files,
    problems,
    run,
    stored_rows,
    tags,
    tool_event,
    uids,
    write,
)
from tests.support.world import ROOT

DAY_S = 86_400


def one_of_everything():
    events, found, incident = key_upload()
    lease = Lease(1, "lease", 1, START_NS, LeaseState.ACTIVE, "sbx-1", "c", Action.PAUSE, Target(), Sandbox(), START_NS)
    return [
        *events,
        found,
        incident,
        lease,
        Decision(1, "decision", START_NS, Outcome.SUSPENDED, "by hand", "v1"),
        Ack(1, "ack", START_NS, "lease", 1, "sbx-1", "gvisor", AckStatus.APPLIED),
        Binding(binding=1, workload="sbx-1"),
        Reject(1, "reject", "a.jsonl", "line 1", "not JSON", "{"),
    ]


def test_adding_everything_again_changes_no_file(tmp_path):
    first = write(tmp_path, *one_of_everything())
    before = files_of(tmp_path)
    assert first.total() == len(one_of_everything())
    assert not write(tmp_path, *reversed(one_of_everything()))
    assert files_of(tmp_path) == before


@settings(max_examples=8)
@given(st.lists(st.lists(st.sampled_from([0, 0.0001, 1, 2, DAY_S, 400 * DAY_S]), max_size=6), max_size=4))
def test_an_event_is_stored_once_whatever_the_batches(tmp_path_factory, batches):
    lake = tmp_path_factory.mktemp("lake")
    with LakeWriter(lake, LakeConfig()) as lake_writer:
        for batch in batches:
            lake_writer.add_events(map(event, batch))
            lake_writer.flush()
    expected = uids(map(event, sorted({at_s for batch in batches for at_s in batch})))
    assert stored_rows(lake) == sorted(expected)
    assert uids(exported(lake)) == expected


def test_a_tool_call_that_recurs_days_later_is_stored_once(tmp_path):
    write(tmp_path, tool_event(0), event(1))
    assert write(tmp_path, tool_event(9 * DAY_S), event(9 * DAY_S)) == {"events": 1}


def test_a_flush_neither_lists_nor_reads_what_earlier_days_stored(tmp_path):
    def rows_of(day):
        call = tool_event(day * DAY_S, call_id=f"call-{day}")
        return call, event(day * DAY_S), finding([call], name=day)

    write(tmp_path, *(row for day in range(5) for row in rows_of(day)))
    with LakeWriter(tmp_path, LakeConfig()) as lake_writer:
        for day in (5, 5.1):
            with opened_files() as opened:
                for row in rows_of(day):
                    lake_writer.add(row)
                lake_writer.flush()
        days = {path.split("/")[1] for path in opened if path.startswith(("events/", "findings/"))}
        assert (days, {"events", "findings"} & {*opened}) == ({"date=2026-03-06"}, set())
        lake_writer.add(tool_event(6 * DAY_S, call_id="call-0"))
    assert lake_writer.added == {"events": 4, "findings": 2}


@pytest.mark.parametrize("make", [event, tool_event], ids=["event", "tool call"])
def test_a_better_attributed_copy_replaces_an_event_and_a_worse_one_does_not(tmp_path, make):
    write(tmp_path, make(1, tagged=tags("0717", "observed")))
    assert write(tmp_path, make(1 if make is event else 2 * DAY_S, tagged=tags("sbx-1"))) == {"events": 1}
    assert not write(tmp_path, make(1, tagged=tags(None, "none")))
    (record,) = exported(tmp_path)
    assert {"name": "workload", "value": "sbx-1"} in record["metadata"]["tags"]
    assert open_lake(tmp_path).execute("SELECT workload FROM events").fetchall() == [("sbx-1",)]


def test_the_latest_revision_of_a_finding_wins_in_any_order(tmp_path):
    for modified_s, count in [(5, 2), (None, 9), (5, 3), (1, 1)]:
        write(tmp_path, finding([event(1)], modified_s=modified_s, count=count))
    assert [record["count"] for record in exported(tmp_path, "findings")] == [3]


def test_plain_duckdb_reads_typed_columns_and_the_whole_record(tmp_path):
    events = key_upload()[0]
    write(tmp_path, *events)
    query = f"""SELECT date::VARCHAR, time::VARCHAR, span, process_path, dst_port, http_method, bytes_sent, record
                FROM '{tmp_path}/events/*/*.parquet' WHERE kind = 'http'"""
    ((*columns, record),) = duckdb.connect().execute(query).fetchall()
    assert columns == ["2026-03-01", "2026-03-01 09:00:06", "s3", "/usr/bin/curl", 80, "POST", 400]
    assert record.encode() == encode(events[7])


def test_values_that_fit_no_column_cost_no_record(tmp_path):
    odd = event(1, by=Process("p", 2**70, cmd_line="a\udc80\0\nb"))
    write(tmp_path, odd, event(2, by=Process("q", 5)), Reject(1, "r", "caf\udce9", "line 1", "why", ""))
    assert exported(tmp_path)[0]["actor"]["process"] == {"uid": "p", "pid": 2**70, "cmd_line": "a?\0\nb"}
    assert open_lake(tmp_path).execute("SELECT pid FROM events ORDER BY time").fetchall() == [(None,), (5,)]
    assert exported(tmp_path, "rejects")[0]["file"] == "caf?"


def test_a_writer_flushes_by_itself_and_export_keeps_time_order_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(event_tables, "_CONVERT_EVERY", 10)
    monkeypatch.setattr(writer, "FLUSH_ROWS", 10)
    monkeypatch.setattr("sandlatch.lake.analysis.export._WINDOW_BYTES", 0)
    lake_writer = LakeWriter(tmp_path, LakeConfig())
    lake_writer.add_events(event(number + number % 3 * 4.1) for number in range(45))
    times = [record["time"] for record in exported(tmp_path)]
    assert len(times) == 40
    assert times == sorted(times)


def test_recent_events_show_as_provisional_without_a_flush_and_go_when_they_settle(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "LINGER_S", 0.01)
    with LakeWriter(tmp_path, LakeConfig()) as arrivals, LakeWriter(tmp_path, LakeConfig()) as settler:
        views = open_lake(tmp_path)
        query = "SELECT provisional, span FROM events ORDER BY time"
        arrivals.add_recent([event(1), event(2), event(2)])
        while not views.execute(query).fetchall():
            time.sleep(0.02)
        assert views.execute(query).fetchall() == [(True, None), (True, None)]
        assert (exported(tmp_path), problems(tmp_path)) == ([], set())
        settler.add(event(1, tagged=tags(span="s")))
        settler.flush()
        assert views.execute(query).fetchall() == [(False, "s"), (True, None)]
        assert run("timeline", "sbx-1", "--lake", tmp_path).stdout.count("(provisional)") == 1
        settler.add(event(2))
    assert (len(stored_rows(tmp_path)), stored_rows(tmp_path, "recent")) == (2, [])


def test_a_flush_does_not_open_the_provisional_files_that_cannot_have_settled(tmp_path, monkeypatch):
    opened, read_columns = [], recent.parquet.read_columns
    monkeypatch.setattr(recent.parquet, "read_columns", lambda *args: opened.append(args[1]) or read_columns(*args))
    with LakeWriter(tmp_path, LakeConfig()) as lake_writer:
        for number in (1, 2, 3):
            lake_writer.add_recent([event(number)])
            lake_writer.flush()
        assert not opened
        lake_writer.add(event(1))
        lake_writer.flush()
        assert sum(path.startswith("recent/") for path in opened) == 1
        assert len(stored_rows(tmp_path, "recent")) == 2


def test_a_full_disk_is_a_clear_error_and_the_flush_can_be_repeated(tmp_path, monkeypatch):
    write(tmp_path, event(1))
    before = files_of(tmp_path)
    lake_writer = LakeWriter(tmp_path, LakeConfig())
    lake_writer.add(event(2))
    real_write = LocalStore.write

    def write_half(store, path, data):
        real_write(store, path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(LocalStore, "write", write_half)
        with pytest.raises(SandlatchError, match="the disk is full"):
            lake_writer.flush()
    assert files_of(tmp_path) == before
    lake_writer.flush()
    assert (len(stored_rows(tmp_path)), problems(tmp_path)) == (2, set())


RACER = """
import sys
from tests.support.lakes import *
with LakeWriter(sys.argv[1], LakeConfig()) as writer:
    for start in range(0, 60, int(sys.argv[2])):
        writer.add_events(event(at_s) for at_s in range(start, start + int(sys.argv[2])))
        writer.add(finding([event(start // 20)], name=start // 20))
        writer.flush()
print(writer.added["events"])
"""


def test_writers_that_race_on_a_new_lake_store_each_record_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLATCH_HOME", str(tmp_path / "home"))
    lake = tmp_path / "lake"
    commands = [[sys.executable, "-c", RACER, lake, size] for size in "456"]
    racers = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for command in commands]
    assert sum(int(racer.communicate()[0]) for racer in racers) == 60
    assert (len(stored_rows(lake)), len(stored_rows(lake, "findings")), problems(lake)) == (60, 3, set())


def test_each_run_records_the_versions_that_judged_it_once(tmp_path):
    for _ in range(2):
        with LakeWriter(tmp_path, LakeConfig()) as lake_writer:
            lake_writer.add(Binding(binding=1, workload="sbx-1", image="repo@sha256:ab"))
            lake_writer.add(Decision(1, "d", START_NS, Outcome.LEASED, "ok", "p1", "sbx-1", approver="ana"))
            for at_s, rules in enumerate(["r1", "r1", "r2"]):
                lake_writer.set_versions({"rules": rules})
                lake_writer.add(event(at_s))
    assert not lake_writer.added
    audit = json.loads(run("evidence", "audit", "sbx-1", "--lake", tmp_path).stdout)
    assert (audit["images"], audit["approvers"]) == (["repo@sha256:ab"], ["ana"])
    assert audit["versions"] == [
        {"from": "2026-03-01T09:00:00.000Z", "versions": {"rules": "r1"}},
        {"from": "2026-03-01T09:00:02.000Z", "versions": {"rules": "r2"}},
    ]


def test_maintain_flushes_compacts_and_retains(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_EVERY_S", 0)
    monkeypatch.setattr(writer, "MAINTAIN_EVERY_S", 0)
    noon_s = (time.time_ns() - START_NS) // 10**9 // DAY_S * DAY_S
    write(tmp_path, event(-100 * DAY_S), event(noon_s))
    with LakeWriter(tmp_path, LakeConfig(retention="3d")) as lake_writer:
        lake_writer.add(event(noon_s + 1, Kind.FILE))
        lake_writer.maintain()
    assert len(stored_rows(tmp_path)) == 2
    assert len(list(tmp_path.glob("events/date=2*/*"))) == 1


@pytest.mark.parametrize(
    ("marker", "message"), [('{"lake": 2}', "upgrade sandlatch"), ("[", "missing or damaged"), (None, "no lake here")]
)
def test_what_is_not_a_lake_of_this_release_is_refused(tmp_path, marker, message):
    if marker:
        (tmp_path / "lake.json").write_text(marker)
        with pytest.raises(SandlatchError, match=message):
            LakeWriter(tmp_path, LakeConfig())
    assert message in run("export", "events", "--lake", tmp_path, status=2).stderr


def test_the_signing_key_is_private_and_never_inside_the_lake(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLATCH_HOME", str(tmp_path / "home"))
    write(tmp_path / "lake")
    assert (tmp_path / "home/evidence.key").stat().st_mode & 0o077 == 0
    with pytest.raises(SandlatchError, match="must not be inside the lake"):
        write(tmp_path)
