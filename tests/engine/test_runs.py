"""Holds runs to the plain path: the same events, uids, conclusions, windows and rows, whatever a sandbox does."""

import json
import random
from functools import cache
from itertools import groupby

import msgspec
import pytest

from benchmarks.drivers import settle_all
from sandlatch.connectors.files import plan, read_part
from sandlatch.connectors.normalizer import Normalizer
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.detections.rules import load_rules
from sandlatch.engine.local import LocalEngine
from sandlatch.engine.runs import in_order
from sandlatch.engine.state import Settings, encode_state
from sandlatch.kafka.topics import Topic
from sandlatch.kafka.wire import message_of, records_of
from sandlatch.lake.storage.event_tables import table_of
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.config import Config
from sandlatch.schemas.errors import BadRecordError
from sandlatch.schemas.event import Ids, Kind, encode
from sandlatch.schemas.event_runs import (
    MAX_RUN_EVENTS,
    Call,
    EventRun,
    Events,
    RunHeader,
    coalesced,
    count_events,
    decode_run,
    expanded,
)
from sandlatch.schemas.findings import Finding, PolicyUpdate
from sandlatch.schemas.objects import Actor, Device, Product, Tag
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.scope import Attribution, Scope
from sandlatch.schemas.times import END_OF_TIME, SECOND, format_time
from tests.support import fleet
from tests.support.random_sandbox import random_packets
from tests.support.rules import rule
from tests.support.seccheck import CONTAINER, T0, packet, recording, syscall
from tests.support.world import ROOT

ASSETS = {"assets": [{"name": "decoy", "paths": ["/srv/decoy"]}], "redaction": {"patterns": [r"ACME-\d+"]}}
DECOY_AND_ALLOWLIST = {
    "cohorts": {"default": {"mode": "enforce", "allow": ["*.packages.test:443"]}},
    "assets": [{"name": "decoy", "paths": ["/decoy"]}],
    "network": {"resolvers": [fleet.RESOLVER]},
}


def read(data, config, in_runs):
    outputs = Normalizer(config.redaction).read_chunks(iter([data]), "x", in_runs=in_runs)
    return list(outputs)


def as_json(outputs):
    return [
        encode(each) for output in outputs for each in (expanded([output]) if isinstance(output, Events) else [output])
    ]


@cache
def settings_of(with_assets):
    config = Config(**ASSETS) if with_assets else Config()
    return Settings(config, load_rules(config.rules))


def copied(records):
    return msgspec.msgpack.decode(encode_state(records), type=list[Events])


def settled_until(engine, watermark_ns):
    return [results for part in engine.advance(watermark_ns) for results in part or ()]


def judged(records, sizes, settings, seed):
    """Feed a live engine, `sizes` events at a time, with restarts, repeats, late events and perhaps a late binding."""
    pick, engine, out = random.Random(seed), LocalEngine(settings), []
    lateness_ns, bound_at = pick.choice([-SECOND, 0, 500_000, 3 * SECOND]), pick.choice([0, 0, 0, 5, 30, -1])
    records, now_ns, watermark_ns = iter(copied(records)), 0, 0
    for turn, size in enumerate(sizes):
        if turn == bound_at:
            handed_on = {"from": format_time(T0 + pick.randrange(20 * SECOND))}
            engine.bind(Binding(binding=1, workload="a", containers=CONTAINER))
            engine.bind(Binding(binding=1, workload=pick.choice("ab"), containers=CONTAINER, task="t", **handed_on))
            out += (*engine.reprocess(now_ns), *engine.release(now_ns))
        batch = []
        while count_events(batch) < size:
            batch.append(next(records))
        times_ns = [event.unmapped.time_ns for event in expanded(batch)]
        now_ns = max(now_ns, pick.choice([max(times_ns)] * 9 + [min(times_ns)]))
        for record in batch + (copied(batch) if pick.random() < 0.05 else []):
            out.append(engine.process(record, now_ns))
        out += engine.release(now_ns)
        if pick.random() < 0.5:
            watermark_ns = max(watermark_ns, pick.choice(times_ns) - lateness_ns)
            yield settled_until(engine, watermark_ns), out
            out = []
        for key in list(engine.workloads.states) if pick.random() < 0.1 else ():
            engine.workloads.restore(key, engine.workloads.snapshot(key))
            engine.workloads.early_states.pop(key, None)
    out += engine.release(END_OF_TIME)
    yield settled_until(engine, now_ns + 100 * SECOND), out


def summary(turns):
    """What each turn gave. How often a finding is revised depends on how the work was sliced, so the last counts."""
    for settled, early in turns:
        events = sorted(encode(event) for results in settled for event in expanded(results.events))
        windows = sorted(encode_state(window) for results in settled for window in results.windows)
        latest = {each.metadata.uid: encode(each) for results in settled for each in results.conclusions}
        assert not any(results.rejects for results in (*settled, *early))
        yield events, windows, latest, [encode(each) for results in early for each in results.conclusions]


@pytest.mark.parametrize("seed", range(24))
def test_runs_give_what_their_events_would(seed):
    settings, data = settings_of(seed % 2), recording(*random_packets(seed))
    plain, packed = read(data, settings.config, in_runs=False), read(data, settings.config, in_runs=True)
    assert as_json(packed) == as_json(plain)
    assert count_events(each for each in packed if isinstance(each, EventRun)) > len(plain) / 2

    plain, packed = ([each for each in outputs if isinstance(each, Events)] for outputs in (plain, packed))
    packed = [decode_run(encode(each)) if isinstance(each, EventRun) else each for each in packed]
    sizes = [count_events(each for _, each in group) for _, group in groupby(enumerate(packed), lambda x: x[0] // 3)]
    turns = list(judged(packed, sizes, settings, seed))
    assert list(summary(turns)) == list(summary(judged(plain, sizes, settings, seed)))

    stored = [record for settled, _ in turns for results in settled for record in results.events]
    order = [("uid", "ascending"), ("record", "ascending")]
    assert table_of(stored).sort_by(order).equals(table_of(expanded(stored)).sort_by(order))


def test_real_recordings_are_packed_and_come_back_whole():
    config, packed = Config(), 0
    for part in plan(sorted((ROOT / "src/sandlatch/lab/demo/recordings").rglob("*seccheck*"))).parts:
        outputs = list(read_part(part, config.redaction, in_runs=True))
        assert as_json(outputs) == as_json(read_part(part, config.redaction))
        packed += count_events(each for each in outputs if isinstance(each, EventRun))
    assert packed > 1000


def reads(path, first_ns):
    packets = (syscall(7, 257, {4: -100, 6: path}, result=3, time_ns=first_ns + step) for step in range(4))
    [run] = Normalizer(Config().redaction).read_chunks(iter([recording(*packets)]), "x", in_runs=True)
    return run


@pytest.mark.parametrize("change", ["rule", "asset"])
def test_a_new_rule_or_asset_takes_effect_on_the_next_run(tmp_path, change):
    engine, path = LocalEngine(settings_of(False)), "/usr/lib/python3/a.py"
    engine.bind(Binding(binding=1, workload="a", containers=CONTAINER))
    assert not engine.process(reads(path, T0), T0 + 10).conclusions
    if change == "rule":
        (tmp_path / "rule.yml").write_text(
            json.dumps(rule({"TargetFilename|endswith": "/a.py"}, category="file_access"))
        )
        config = Config().with_rules([tmp_path])
    else:
        config = Config(assets=[{"name": "library", "paths": [path]}])
    engine.configure(Settings(config, load_rules(config.rules)))
    run = reads(path, T0 + 100)
    found = [each for each in engine.process(run, T0 + 110).conclusions if isinstance(each, Finding)]
    assert found[0].unmapped.deciding_event == run.uids[0]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"version": 2}, "upgrade sandlatch"),
        ({"uids": ["a"]}, "as many uids"),
        ({"times_ns": [T0, T0, T0 + 1, T0 + 2]}, "must rise"),
        ({"times_ns": [T0, T0 + 1, T0 + 2, T0 + 2 * SECOND]}, "at most a second"),
        ({"uids": [""] * 4}, "each with a uid"),
        ({"uids": ["a", "b", "", "d"]}, "each with a uid"),
        ({"uids": ['a","b'] * 4}, "letters and digits"),
        ({"calls": [Call(Kind.FILE, 1001, 1, "openat", 1, path="a" * 2000)] * 4}, "each call 1536"),
        ({"header": RunHeader(Product("a" * 9000), Ids(), Device(0), Actor())}, "header may have 8192"),
    ],
)
def test_a_run_from_another_process_is_checked(change, problem):
    with pytest.raises(BadRecordError, match=problem):
        decode_run(encode(reads("/a", T0)._replace(**change)))


@pytest.mark.parametrize("topic", [Topic.EVENTS, Topic.OVERFLOW, Topic.ATTRIBUTED])
@pytest.mark.parametrize("field", ["class_uid", "activity_id", "status_id", "fd"])
def test_a_run_with_a_number_that_no_column_holds_is_a_reject(topic, field):
    run = reads("/a", T0)
    run.calls[0] = msgspec.structs.replace(run.calls[0], **{field: 2**64 if field == "fd" else 2**63})
    assert [type(each) for each in records_of(topic, encode(run), "")] == [Reject]


def test_a_producer_cannot_have_its_tags_copied_for_each_event():
    run = reads("/a", T0)
    [read] = records_of(Topic.EVENTS, encode(run.with_header(tags=[Tag("a", "b" * 100_000)])), "")
    assert encode(read) == encode(run)


@pytest.mark.parametrize("length", [200, 850])
def test_long_paths_cannot_make_a_run_too_large_for_kafka(length):
    fields = {4: -100, 6: "/" + "\x01" * length}
    data = recording(*(syscall(7, 257, fields, result=3, time_ns=T0 + step) for step in range(MAX_RUN_EVENTS)))
    messages = [message_of(record, 1 << 20) for record in read(data, Config(), in_runs=True)]
    published = [record for topic, _, value in messages for record in records_of(topic, value, "")]
    assert as_json(published) == as_json(read(data, Config(), in_runs=False))


def test_a_decoy_in_a_run_that_starts_with_another_kind_of_call_spares_the_allowed_addresses():
    box = fleet.Box()
    box.resolve("files.packages.test", "192.0.2.7")
    lines, events = fleet.outputs_of(box)
    at = {"container": box.container, "name": "agent"}
    close = syscall(8, 3, {4: 3, 5: "pipe:[1]"}, time_ns=box.wait(1), **at)
    touch = syscall(7, 257, {4: -100, 6: "/decoy"}, result=3, time_ns=box.wait(1), **at)
    [run] = read(recording(close, touch), Config(), in_runs=True)
    attribution, workloads, _ = fleet.engine(DECOY_AND_ALLOWLIST)
    for line in lines:
        attribution.bind(line)
    workloads.process(each for record in (*events, run) for each in attribution.scoped(record))
    [update] = (each for each in settle_all(workloads).conclusions if isinstance(each, PolicyUpdate))
    assert update.unmapped.target.resolved == ("192.0.2.7:443",)


@pytest.mark.parametrize(("is_looked_up", "pieces"), [(False, [2, 1]), (True, [1, 1, 1])])
def test_the_lookahead_cuts_a_run_only_for_an_event_that_could_change_its_join(is_looked_up, pieces):
    box = fleet.Box()
    box.wait(5000)
    at = {"container": box.container, "name": "agent"}
    packets = [packet(3, {2: "/bin/agent"}, time_ns=box.wait(1), **at)]
    packets += [syscall(7, 257, {4: -100, 6: "/decoy"}, result=3, time_ns=box.wait(gap), **at) for gap in (1, 900)]
    packets.append(syscall(8, 3, {4: 3, 5: "pipe:[1]"}, time_ns=box.wait(300), **at))
    if is_looked_up:  # too late for the first touch of the decoy, and in time for the second
        box.resolve("files.packages.test", "192.0.2.7")
    lines, events = fleet.outputs_of(box)

    def settled(in_runs):
        attribution, workloads, _ = fleet.engine(DECOY_AND_ALLOWLIST)
        for line in lines:
            attribution.bind(line)
        records = (*copied(events), *read(recording(*packets), Config(), in_runs))
        workloads.process(each for record in records for each in attribution.scoped(record))
        return settle_all(workloads)

    packed, plain = settled(in_runs=True), settled(in_runs=False)
    assert [each.size for each in packed.events if isinstance(each, EventRun)] == pieces
    assert encode(packed.conclusions) == encode(plain.conclusions)
    assert next(each for each in packed.conclusions if isinstance(each, PolicyUpdate)).unmapped.target.resolved == ()


def test_a_late_binding_that_starts_inside_the_last_run_gets_the_rest_of_it():
    engine, run = LocalEngine(settings_of(False)), reads("/a", T0)
    engine.bind(Sighting(1, CONTAINER, "jobs/a"))
    engine.process(run, T0 + 10)
    engine.bind(Binding(binding=1, workload="a", pod="jobs/a").model_copy(update={"from_ns": T0 + 2}))
    events = [event for results in engine.release(T0 + 20) for event in expanded(results.events)]
    assert [event.metadata.tag("workload") for event in events] == ["jobs/a", "jobs/a", "a", "a"]


def test_a_fault_in_screening_a_run_rejects_its_events_and_is_a_gap_for_the_gate(monkeypatch):
    engine = LocalEngine(settings_of(False))
    engine.bind(Binding(binding=1, workload="a", containers=CONTAINER))
    monkeypatch.setattr(engine.workloads.stage._detectors, "is_routine", lambda _: 1 / 0)
    results = engine.process(reads("/a", T0), T0 + 10)
    assert (len(results.rejects), count_events(results.events)) == (4, 4)
    assert "a" in engine.workloads.unjudged


@pytest.mark.parametrize("copies", [1, 2, 3])
def test_what_the_early_lane_reported_settles_however_often_its_event_is_delivered(copies):
    first = EnrichedEvent(reads("/a", T0).event(0), Scope("a", Attribution.BOUND), T0)
    reported = msgspec.structs.replace(first, early_hits=["a hit"])
    for place in range(copies + 1):
        items = [first] * copies
        items.insert(place, reported)
        assert next(in_order(items)) is reported


@pytest.mark.parametrize("seed", range(5))
def test_runs_that_came_in_pieces_are_joined_and_no_event_passes_another_of_its_sandbox(seed):
    def pieces_of(container):
        records = read(recording(*random_packets(seed)).replace(CONTAINER.encode(), container.encode()), Config(), True)
        whole.extend(records := [each for each in records if isinstance(each, Events)])
        for each in records:
            yield from (each.part(at, at + 1) for at in range(each.size)) if isinstance(each, EventRun) else [each]

    def events_of(records, container):
        return [event for event in expanded(records) if event.unmapped.ids.container == container]

    whole, containers = [], ("a" * 64, "b" * 64)
    pieces = [piece for pair in zip(*map(pieces_of, containers), strict=False) for piece in pair]
    joined = coalesced(pieces)
    assert len(joined) <= len(whole) < len(pieces)
    assert [events_of(joined, each) for each in containers] == [events_of(pieces, each) for each in containers]
    assert all(decode_run(encode(each)) for each in joined if isinstance(each, EventRun))


def test_no_run_is_joined_across_a_record_that_names_no_container():
    opens = [syscall(7, 257, {4: -100, 6: "/a"}, result=3, time_ns=T0 + step) for step in range(2)]
    [run] = read(recording(*opens), Config(), True)
    pieces = [run.part(0, 1), Binding(binding=1, workload="a"), run.part(1)]
    assert coalesced(pieces) == pieces
    assert coalesced(pieces[::2]) == [run]
