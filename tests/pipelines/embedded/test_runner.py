"""What the embedded runner does beyond the contract in tests/pipelines/test_contract.py."""

import asyncio
import threading
import time

import pytest

from sandlatch.connectors.normalizer import Normalizer
from sandlatch.detections.rules import RuleSet
from sandlatch.engine.workload import WorkloadStage
from sandlatch.lake.storage.reader import Lake
from sandlatch.lake.storage.writer import LakeWriter
from sandlatch.pipelines.embedded.runner import MAX_CHARS_ON_THE_LOOP, MAX_LONG_EVENTS, EmbeddedRunner
from sandlatch.pipelines.health import Health
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Ids, Kind, Tool
from sandlatch.schemas.findings import Finding
from sandlatch.schemas.times import END_OF_TIME, MINUTE, SECOND
from tests.support.lakes import background_lake, event
from tests.support.policy import in_a_loop
from tests.support.seccheck import T0, recording, syscall


@in_a_loop
async def test_a_long_result_is_matched_once_and_settled_and_neither_on_the_loop(tmp_path, monkeypatch):
    def note_threads(owner, name):
        def noted(*arguments):
            calls.append((name, threading.current_thread() is threading.main_thread()))
            return method(*arguments)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, noted)

    calls, config = [], Config(rules={"builtin": False}, detection={"binding_wait": "0s"})
    lake = background_lake(LakeWriter(tmp_path / "lake", config.lake))
    runner = EmbeddedRunner(SettingsReloader(config), tmp_path, lake, Health(), lambda _: None)
    note_threads(RuleSet, "match")
    note_threads(WorkloadStage, "settle")
    tool = Tool("bash", None, True, None, None, "x " * MAX_CHARS_ON_THE_LOOP)
    result = event(0, Kind.TOOL_RESULT, detail={"ids": Ids(pod="a"), "tool": tool})
    monkeypatch.setattr(time, "time_ns", lambda: result.unmapped.time_ns)
    runner.take([result])
    monkeypatch.setattr(time, "time_ns", lambda: result.unmapped.time_ns + 5 * MINUTE)
    await runner.tick()
    await lake.close()
    assert (calls, runner.settled.total()) == ([("match", False), ("settle", False)], 1)


@in_a_loop
async def test_long_results_that_wait_hold_the_sources_back_and_a_helper_that_dies_ends_the_run(tmp_path):
    config = Config(rules={"builtin": False})
    lake = background_lake(LakeWriter(tmp_path / "lake", config.lake))
    runner = EmbeddedRunner(SettingsReloader(config), tmp_path, lake, Health(), lambda _: None)
    tool = Tool("bash", None, True, None, None, "x" * (MAX_CHARS_ON_THE_LOOP + 1))
    runner.take([event(0, Kind.TOOL_RESULT, detail={"ids": Ids(pod="a"), "tool": tool})] * MAX_LONG_EVENTS)
    assert not runner.has_room
    runner._long_events.clear()
    runner.release = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        await asyncio.wait_for(runner.run(asyncio.Event()), 30)
    await lake.close()


DECOY_SETTINGS = {"assets": [{"name": "decoy", "paths": ["/decoy"], "decoy": True}]}


def sandbox_reads(container, paths, time_ns, *, in_runs=False):
    packets = [
        syscall(7, 257, {4: -100, 6: path}, result=3, time_ns=time_ns + step, container=container)
        for step, path in enumerate(paths)
    ]
    return list(Normalizer(Config().redaction).read_chunks(iter([recording(*packets)]), "x", in_runs=in_runs))


@in_a_loop
async def test_a_late_binding_does_not_wait_for_the_backlog_of_others_to_settle(tmp_path, monkeypatch):
    def on_record(record):
        if isinstance(record, Finding) and record.metadata.tag("workload") == "quiet":
            settled_at_the_alert.append(runner.settled.total())

    def settle_slowly(*arguments):
        clock_ns[0] += SECOND
        if runner.settled.total() and len(runner.engine.attribute.registry) == 1:
            runner.take([Binding(binding=1, workload="quiet", containers="b" * 64)])
        return settle(*arguments)

    clock_ns, settled_at_the_alert, config, settle = [T0 + SECOND], [], Config(**DECOY_SETTINGS), WorkloadStage.settle
    monkeypatch.setattr(time, "time_ns", lambda: clock_ns[0])
    lake = background_lake(LakeWriter(tmp_path / "lake", config.lake))
    runner = EmbeddedRunner(SettingsReloader(config), tmp_path, lake, Health(), on_record)
    runner.take([Binding(binding=1, workload="busy", containers="a" * 64)])
    runner.take(sandbox_reads("a" * 64, [f"/work/{number}" for number in range(800)], T0))
    clock_ns[0] += MINUTE
    runner.take(sandbox_reads("b" * 64, ["/decoy"], clock_ns[0]))
    runner.release(END_OF_TIME)
    monkeypatch.setattr(WorkloadStage, "settle", settle_slowly)
    await runner.tick()
    await lake.close()
    assert settled_at_the_alert[0] < 400
    assert not runner.bound_late


@in_a_loop
async def test_an_alert_from_before_its_binding_is_retracted_after_a_crash(tmp_path, monkeypatch):
    def new_runner():
        return EmbeddedRunner(SettingsReloader(config), tmp_path, lake, Health(), on_record)

    def on_record(record):
        if isinstance(record, Finding):
            statuses[record.metadata.tag("workload")] = record.status_id

    statuses, config = {}, Config(**DECOY_SETTINGS)
    lake = background_lake(LakeWriter(tmp_path / "lake", config.lake))
    crashed = new_runner()
    monkeypatch.setattr(time, "time_ns", lambda: T0 + SECOND)
    crashed.take(sandbox_reads("b" * 64, ["/decoy"], T0))
    monkeypatch.setattr(time, "time_ns", lambda: T0 + 20 * SECOND)
    crashed.release(time.time_ns())
    crashed.take([Binding(binding=1, workload="quiet", containers="b" * 64)])
    await crashed.sync()
    crashed.checkpoint.close()
    assert statuses == {"b" * 12: 1}

    runner = new_runner()
    await runner.recover()
    await runner.tick()
    await lake.close()
    assert statuses == {"b" * 12: 3, "quiet": 1}


@pytest.mark.parametrize("waited_ns", [SECOND // 8, SECOND // 2])
@in_a_loop
async def test_every_call_of_a_run_shows_before_it_settles_and_only_once_afterwards(tmp_path, monkeypatch, waited_ns):
    async def stored():
        await lake.flush()
        return sorted(Lake(tmp_path / "lake").column("SELECT file_path FROM events"))

    config, paths = Config(**DECOY_SETTINGS), ["/usr/lib/a.so", "/decoy", "/usr/lib/b.so"]
    lake = background_lake(LakeWriter(tmp_path / "lake", config.lake))
    runner = EmbeddedRunner(SettingsReloader(config), tmp_path, lake, Health(), lambda _: None)
    monkeypatch.setattr(time, "time_ns", lambda: T0 + waited_ns)
    runner.take([Binding(binding=1, workload="a", containers="a" * 64)])
    runner.take(sandbox_reads("a" * 64, paths, T0, in_runs=True))
    assert await stored() == sorted(paths)
    monkeypatch.setattr(time, "time_ns", lambda: T0 + 5 * MINUTE)
    await runner.tick()
    assert await stored() == sorted(paths)
    await lake.close()
