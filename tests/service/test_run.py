"""`sandlatch run` with no broker, through the real command."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import psutil
import pytest
import yaml

from sandlatch import open_lake
from sandlatch.schemas.event import encode
from sandlatch.schemas.findings import Target
from tests.support.kafka import eventually
from tests.support.live import BINDINGS, Run, bearer, falco, tags
from tests.support.policy import update
from tests.support.rules import rule
from tests.support.world import need_root, program, sandlatch

SOURCES = ["falco", BINDINGS]


def read_of(number):
    return rule({"file.path": f"/work/{number}"}, f"read_{number}", "file_access", level="high")


def write_rules(folder, *documents):
    (folder / "rules.yml").write_text(yaml.safe_dump_all(documents))
    return {"paths": "rules.yml", "builtin": False}


def send(run, *numbers, **fields):
    response = run.post("/v1/falco", json=[falco(number, **fields) for number in numbers])
    assert response.status_code == 200, response.text


def stored(run):
    """Every row, so that a repeat would show."""
    query = f"SELECT * FROM read_parquet('{run.lake}/events/**/*.parquet', hive_partitioning = false)"
    rows = duckdb.sql(query).select("file_path").fetchall()
    return sorted(int(path.rpartition("/")[2]) for (path,) in rows)


def checkpointed(run):
    with closing(sqlite3.connect(run.folder / "home/engine/checkpoint.db")) as db:
        return db.execute("SELECT count(*) FROM states WHERE kind = 'workload'").fetchone()[0]


def test_a_run_ends_when_the_lakes_process_is_killed_and_the_next_stores_what_that_held(tmp_path):
    with Run(tmp_path, sources=SOURCES) as run:
        send(run, 1, 2, 3)
        [writer] = psutil.Process(run.process.pid).children()
        writer.kill()
        assert run.process.wait(240) == 2
        assert "the process that writes the lake was killed" in run.log
        run.start().stop()
        assert stored(run) == [1, 2, 3]


def test_the_lakes_process_outlasts_a_signal_to_the_group_and_does_not_outlast_the_run(tmp_path):
    with Run(tmp_path, sources=SOURCES) as run:
        send(run, 1)
        psutil.Process(run.process.pid).children()[0].terminate()
        run.stop()
        assert stored(run) == [1]
        [writer] = psutil.Process(run.start().process.pid).children()
        run.kill()
        with suppress(psutil.NoSuchProcess):
            eventually(lambda: writer.status() == psutil.STATUS_ZOMBIE)


def test_a_second_run_on_one_state_folder_is_refused_before_it_makes_a_lake(tmp_path):
    with Run(tmp_path, sources=SOURCES) as run:
        second = Run(tmp_path / "second", sources=SOURCES)
        refused = sandlatch("run", "--config", second.config, status=2, env=run.environment, timeout=240)
    assert "another run is using it" in refused.stderr
    assert not second.lake.exists()


def test_kill_9_loses_no_acknowledged_event_binding_or_half_of_a_sequence(tmp_path):
    steps = {"type": "temporal_ordered", "rules": ["read_1", "read_2", "read_3"], "timespan": "10m"}
    sequence = {"title": "sequence", "name": "sequence", "level": "high", "correlation": steps}
    rules = write_rules(tmp_path, read_of(1), read_of(2), read_of(3), sequence)
    with Run(tmp_path, sources=SOURCES, rules=rules) as run:
        run.bind(workload="sbx-1", containers="c0ffee000001", task="task-1")
        send(run, 0, 1)
        eventually(lambda: checkpointed(run))  # so one step comes back from the checkpoint, and one from the journal
        send(run, 2, *range(4, 100))
        run.kill()
        run.start()
        send(run, 3)
        run.stop()

    assert stored(run) == list(range(100))
    assert {tags(event)["task"] for event in run.export("events")} == {"task-1"}
    [found] = [finding for finding in run.export("findings") if finding["finding_info"]["title"] == "sequence"]
    assert (found["count"], len(found["finding_info"]["related_events"])) == (1, 3)
    sandlatch("evidence", "verify", run.lake, env=run.environment)


def test_a_log_that_rotates_across_a_kill_is_in_the_lake_once(tmp_path):
    log = tmp_path / "falco.log"

    def append(numbers):
        with log.open("a") as file:
            file.writelines(json.dumps(falco(number)) + "\n" for number in numbers)

    append(range(300))
    with Run(tmp_path, sources={"type": "file", "paths": log.name}) as run:
        eventually(lambda: run.metric("source_events_total") == 300)
        run.kill()
        append(range(300, 400))
        log.rename(tmp_path / "falco.log.1")
        append(range(400, 500))
        run.start()
        eventually(lambda: len(run.export("events")) == 500)
        run.stop()
    assert stored(run) == list(range(500))


def test_alerts_show_before_they_settle_and_rules_reload(tmp_path):
    def titles():
        return {finding["finding_info"]["title"] for finding in run.export("findings") if finding["severity_id"] > 2}

    rules, detection = write_rules(tmp_path, read_of(1)), {"lateness": "1h", "binding_wait": "1h"}
    with Run(tmp_path, sources=SOURCES, rules=rules, detection=detection) as run:
        (tmp_path / "rules.yml").write_text("title: [")
        eventually(lambda: "the earlier ones stay in force" in run.log)
        send(run, 1)
        assert run.metric("finding_latency_seconds_count") == 0
        run.bind(workload="late", containers="c0ffee000001")
        assert run.metric("finding_latency_seconds_count", lane="early") == 1

        write_rules(tmp_path, read_of(2))
        eventually(lambda: "reloaded the rules" in run.log)
        send(run, 2)
        eventually(lambda: titles() == {"read_1", "read_2"})
        query = "SELECT workload, provisional FROM events"
        eventually(lambda: open_lake(run.lake).sql(query).fetchall() == [("late", True)] * 2, 30)


@pytest.mark.services
def test_a_full_disk_is_reported_and_refuses_what_it_cannot_keep(tmp_path):
    need_root()
    (tmp_path / "home").mkdir()
    on_a_small_disk = 'mount -t tmpfs -o size=4m tmpfs "$SANDLATCH_HOME" && exec "$@"'
    with Run(tmp_path, sources=SOURCES).start(program("unshare"), "--mount", "sh", "-c", on_a_small_disk, "-") as run:
        filler = Path(f"/proc/{run.process.pid}/root{tmp_path}/home/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(5 << 20))
        batch = [falco(number) for number in range(50)]
        assert run.post("/v1/falco", json=batch).status_code == 503
        assert "the disk is full" in run.http.get(f"{run.url}/readyz").json()["problems"]["journal"]
        filler.unlink()
        assert run.post("/v1/falco", json=batch).status_code == 200
        run.stop()
    assert stored(run) == list(range(50))


REFUSED = {
    "no lake": ({"sources": "falco", "lake": {}}, "names no lake"),
    "no sources": ({}, "lists no 'sources'"),
    "open to the network": ({"sources": "otlp", "server": {"listen": "0.0.0.0:0"}}, "otlp needs a token"),
    "bindings without a token": ({"sources": "bindings"}, "needs a token of its own"),
    "one token for two jobs": ({"sources": [BINDINGS, BINDINGS | {"type": "otlp"}]}, "have the same token"),
    "one name for two sources": ({"sources": ["otlp", "otlp"]}, "a 'name' of its own"),
}


@pytest.mark.parametrize(("config", "message"), REFUSED.values(), ids=REFUSED)
def test_an_unsafe_or_useless_configuration_is_refused(tmp_path, config, message):
    run = Run(tmp_path, **config)
    assert message in sandlatch("run", "--config", run.config, status=2, env=run.environment, timeout=60).stderr


def test_an_approved_destination_is_no_longer_a_finding(tmp_path):
    def connect(container):
        to = {"evt.type": "connect", "fd.name": "10.0.0.2:40000->198.51.100.7:443", "fd.l4proto": "tcp"}
        run.bind(workload=container, containers=container, cohort="default")
        send(run, 0, container=container, **to)

    policy = {"approvers": {"name": "alice", "token": {"file": "alice.token"}}}
    with Run(tmp_path, sources=SOURCES, cohorts={"default": {"allow": []}}, policy=policy) as run:
        connect("c0ffee000001")
        eventually(lambda: run.metric("events_settled_total", attribution="bound"))
        wish = update("allow_destination", Target("198.51.100.7", 443), cohort="default")
        assert run.post("/v1/approvals", "alice", content=encode(wish)).status_code == 200
        [approval] = run.http.get(f"{run.url}/v1/approvals", headers=bearer("alice")).json()["approvals"]
        assert run.post(f"/v1/approvals/{approval['uid']}/approve", "alice").status_code == 200
        eventually(lambda: "the allowlist of default" in run.log)
        connect("c0ffee000002")
        run.stop()
    outside = [each for each in run.export("findings") if "198.51.100.7" in each["message"]]
    assert {tags(finding)["workload"] for finding in outside} == {"c0ffee000001"}
