"""The keyed operator's rare paths, driven by hand. test_live.py has the usual ones, on a real cluster."""

import json
from collections import defaultdict

import pytest

pytest.importorskip("pyflink", reason="needs the flink extra")

from sandlatch.connectors.files import plan, read_part
from sandlatch.pipelines.flink import early
from sandlatch.pipelines.flink import workload as operator
from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.flink.rows import Arrivals
from sandlatch.pipelines.kafka.connection import Connection
from sandlatch.pipelines.stages.join import Join
from sandlatch.pipelines.stages.state import STATE_VERSION, encode_state
from sandlatch.pipelines.stages.workload import WorkloadStage
from sandlatch.schemas.config import Config
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event
from sandlatch.schemas.scope import Attribution, Scope
from sandlatch.schemas.times import DAY, MILLISECOND
from tests.support.lakes import event
from tests.support.world import LIVE

pytestmark = pytest.mark.flink

SCOPE = Scope("w", Attribution.BOUND, "w")


class Slot:
    def __init__(self):
        self.stored = None

    def value(self):
        return self.stored

    def get(self):
        return self.stored or []

    def add(self, item):
        self.stored = [*self.get(), item]

    def update(self, value):
        self.stored = value or None

    def clear(self):
        self.stored = None


class OneKey:
    """Flink's runtime, context and timers, as one key sees them."""

    def __init__(self, builtin=False):
        self.slots, self.timers, self.watermark_ms = defaultdict(Slot), set(), -(2**63)
        self.topics = defaultdict(list)
        self.get_state = self.get_list_state = lambda descriptor: self.slots[descriptor.name]
        self.register_event_time_timer, self.delete_event_time_timer = self.timers.add, self.timers.discard
        config = Config(kafka={"brokers": "127.0.0.1:1"}, rules={"builtin": builtin})
        self._plan = Plan(config, Connection.of(config.kafka), live=True)
        self.restart()

    def restart(self):
        self._operator = operator.Workload(self._plan)
        self._operator.open(self)

    def get_current_key(self):
        return "00000000"  # first in each tick

    def timer_service(self):
        return self

    def current_watermark(self):
        return self.watermark_ms

    def arrive(self, *events):
        arrivals = Arrivals(STATE_VERSION, events[-1].time, [(each, SCOPE) for each in events])
        self._collect(self._operator.process_element(encode_state(arrivals), self))

    def advance(self, to_ms):
        self.watermark_ms = to_ms
        while self.timers and (due_ms := min(self.timers)) <= to_ms:
            self.timers.remove(due_ms)
            self._collect(self._operator.on_timer(due_ms, self))

    def times(self):
        return [record["time"] for record in self.topics["attributed-events"]]

    def _collect(self, outputs):
        for row in outputs:
            if not isinstance(row, tuple):
                self.topics[row[0].split(".")[1]] += map(json.loads, row[2].splitlines())


EVENTS = [event(second) for second in range(20)]
LATER_MS = EVENTS[-1].time + 60_000


def test_events_settle_in_order_with_one_timer_and_a_silent_key_leaves_nothing():
    key = OneKey()
    for start in (10, 15, 0, 5):
        key.arrive(*EVENTS[start : start + 5])
        assert len(key.timers) == 1
    key.advance(EVENTS[8].time + 35_000)
    assert key.times() == [each.time for each in EVENTS[:8]]
    key.advance(LATER_MS + DAY // MILLISECOND)
    assert key.times() == [each.time for each in EVENTS]
    assert not key.timers
    assert not any(slot.stored for slot in key.slots.values())


@pytest.mark.parametrize(("owner", "method"), [(WorkloadStage, "screen"), (Join, "learn"), (Join, "resolve")])
def test_an_event_on_which_the_engine_fails_becomes_a_reject_and_spares_the_rest(monkeypatch, owner, method):
    real, poison = getattr(owner, method), EVENTS[8]

    def failing(self, item, *more):
        if getattr(item, "event", item).metadata.uid == poison.metadata.uid:
            raise IndexError
        return real(self, item, *more)

    monkeypatch.setattr(owner, method, failing)
    key = OneKey()
    key.arrive(*EVENTS)
    key.advance(poison.time + 35_000)  # which leaves it in the state, waiting for the lookahead
    key.advance(LATER_MS)
    assert key.times() == [each.time for each in EVENTS if each is not poison]
    assert [reject["position"] for reject in key.topics["rejects"]] == [f"event {poison.metadata.uid}"]


def test_a_failure_that_no_one_event_explains_still_stores_them_all(monkeypatch):
    real = WorkloadStage.settle
    monkeypatch.setattr(WorkloadStage, "settle", lambda *args: real(*args) if len(args[2]) < 2 else 1 / 0)
    key = OneKey()
    key.arrive(*EVENTS)
    key.advance(LATER_MS)
    assert key.times() == [each.time for each in EVENTS]
    assert [reject["position"] for reject in key.topics["rejects"]] == ["a whole workload"]


def test_a_flood_settles_early_instead_of_filling_the_state(monkeypatch):
    monkeypatch.setattr(operator, "MAX_PENDING_BYTES", 2000)
    key = OneKey()
    for each in EVENTS:
        key.arrive(each)
        assert sum(map(len, key.slots["pending"].get())) <= 2000
    key.advance(LATER_MS)
    assert key.times() == [each.time for each in EVENTS]


def test_the_early_lane_concludes_the_same_whenever_it_loses_its_memory(monkeypatch):
    [part] = plan([LIVE / "key-upload.seccheck"]).parts
    events = [each for each in read_part(part, Config().redaction) if isinstance(each, Event)]

    def updates(restarts=()):
        key = OneKey(builtin=True)
        for index, each in enumerate(events):
            if index in restarts:
                key.restart()
            key.arrive(each)
        return key.topics["policy-updates"]

    undisturbed = updates()
    assert any(update["unmapped"]["rule"] == "credential-exfiltration" for update in undisturbed)
    assert updates(restarts=range(0, len(events), len(events) // 8)) == undisturbed
    monkeypatch.setattr(early, "MAX_CACHED_BYTES", 0)
    assert updates() == undisturbed


def test_state_from_a_newer_release_is_refused():
    key = OneKey()
    key.arrive(*EVENTS)
    key.slots["summary"].stored = bytes([STATE_VERSION + 1]) + key.slots["summary"].stored[1:]
    with pytest.raises(SandlatchError, match="upgrade sandlatch"):
        key.advance(LATER_MS)
