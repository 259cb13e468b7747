import msgspec
import pytest

from sandlatch.detections.rules import CorrelationState, Observation
from sandlatch.detections.rules.correlation import MAX_GROUPS
from sandlatch.schemas.times import END_OF_TIME
from tests.support.rules import ran, rule, rule_set, scope

A, B = (rule({"Image|endswith": f"/{name}"}, name) for name in "ab")


def correlation(kind, rules, name="c", **more):
    return {"title": name, "name": name, "correlation": {"type": kind, "rules": rules, "timespan": "10s", **more}}


def restored(value, kind):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind)


def reported(rules, steps):
    """Each step is a program, then its pid as a value. One is run each second, and `-` is a second without one."""
    state, hits = CorrelationState(), []
    for second, step in enumerate(steps.split()):
        event = ran(step[0], second, **{"process.pid": int(step[1:] or 0)})
        hits += rules.correlate(state, rules.match(event), event, scope())
        state = restored(state, CorrelationState)
    hits += rules.expire(state, END_OF_TIME)
    assert not state.windows
    return [hit.signature.id for hit in hits]


def on_pid(**limits):
    return {"condition": {"field": "ProcessId", **limits}}


PAUSE = " -" * 10
CASES = {
    "event_count": ("event_count", {"condition": {"gte": 3}}, "a a b", f"a a{PAUSE} a"),
    "a range": ("event_count", {"condition": {"gt": 1, "lt": 3}}, "a a", "a a a"),
    "grouped": ("event_count", {"condition": {"gte": 2}, "group-by": ["ProcessId"]}, "a1 a2 a1", "a1 a2"),
    "value_count": ("value_count", on_pid(gte=3), "a1 a2 a3", "a1 a2 a2 a1"),
    "value_sum": ("value_sum", on_pid(gt=10), "a5 a6", "a5 a5"),
    "value_avg": ("value_avg", on_pid(gt=10), "a1 a21", "a18 a1"),
    "value_median": ("value_median", on_pid(gt=10), "a1 a11 a12", "a99 a2 a1"),
    "value_percentile": ("value_percentile", on_pid(gte=9, percentile=75), "a1 a1 a1 a9 a9", "a1 a1 a1 a1 a9"),
    "temporal": ("temporal", {}, "b a", f"b b{PAUSE} a"),
    "temporal_ordered": ("temporal_ordered", {}, "b a a b", "b b a"),
    "an absence": ("temporal", {"condition": "a and not b"}, f"a{PAUSE} b", "a - b"),
    "aliases": (
        "temporal",
        {"group-by": ["p"], "aliases": {"p": {"a": "ProcessId", "b": "process.pid"}}},
        "a1 b1",
        "a1 b2",
    ),
}


@pytest.mark.parametrize(("kind", "more", "hit", "miss"), CASES.values(), ids=CASES)
def test_a_correlation_tells_a_hit_from_a_near_miss_across_restarts(tmp_path, kind, more, hit, miss):
    rules = rule_set(tmp_path, A, B, correlation(kind, ["a", "b"], **more))
    assert reported(rules, hit) == ["c"]
    assert reported(rules, miss) == []


def test_correlations_nest(tmp_path):
    many = correlation("event_count", ["a"], "many", condition={"gte": 2})
    rules = rule_set(tmp_path, correlation("temporal_ordered", ["many", "b"]), many, A, B)
    assert reported(rules, "a a b") == ["c"]
    assert reported(rules, "a b a") == []


def test_generate_reports_the_base_rule_too(tmp_path):
    rules = rule_set(tmp_path, A, correlation("event_count", ["a"], condition={"gte": 2}, generate=True))
    assert reported(rules, "a a") == ["a", "a", "c"]


def test_a_session_is_correlated_across_workloads(tmp_path):
    rules = rule_set(tmp_path, A, B, correlation("temporal", ["a", "b"], **{"group-by": ["session"]}))
    shared, hits = CorrelationState(), []
    for second, (program, session) in enumerate([("a", "s1"), ("b", "s2"), ("b", "s1")]):
        event, where = ran(program, second), scope(f"w{second}", session=session)
        assert rules.correlate(CorrelationState(), rules.match(event), event, where) == []
        for observation in rules.observations(rules.match(event), event, where):
            hits += rules.correlate_shared(shared, restored(observation, Observation))
    assert [(hit.subject, [event.uid for event in hit.earlier]) for hit in hits] == [("s1", ["at-0", "at-2"])]


def test_a_flood_of_groups_is_capped_and_counted(tmp_path):
    rules = rule_set(
        tmp_path, A, correlation("event_count", ["a"], condition={"gte": 2}, **{"group-by": "CommandLine"})
    )
    state = CorrelationState()
    for number in range(MAX_GROUPS + 5):
        event = ran(f"a {number}")
        rules.correlate(state, rules.match(event), event, scope())
    assert (len(state.windows["c"]), state.evicted) == (MAX_GROUPS, 5)
