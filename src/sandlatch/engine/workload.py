"""The workload stage: everything that is decided inside one workload.

An event takes up to three calls. `match_rules` does the stateless work, once, on arrival. Then there are two lanes,
which run the same join and detectors on separate states:

- `process_early` runs on arrival, on the few events that can complete an alert. What it reports is
  provisional and may be enforced. A replay has no use for it.
- `settle` runs at the watermark, on every event, in order of time and uid. Its results depend neither on the order
  of arrival nor on when it is called, so every runner settles on the same records.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from sandlatch.detections.capped import remember
from sandlatch.detections.detectors import Detectors, Memory, overflow
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.detections.models.window import MAX_OBSERVATIONS, WINDOW_NS, Window
from sandlatch.detections.rules import CorrelationState, RuleSet
from sandlatch.engine import runs
from sandlatch.engine.alert_context import with_context
from sandlatch.engine.findings import FindingStore
from sandlatch.engine.join import Join, annotated, bears_on_run
from sandlatch.engine.state import STATE_VERSION, Conclusion, Results, encode_state
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event
from sandlatch.schemas.event_runs import EventRun, with_tags
from sandlatch.schemas.findings import Hit
from sandlatch.schemas.objects import ALERT, Shape
from sandlatch.schemas.scope import Scope, tags_of
from sandlatch.schemas.times import HOUR, SECOND

LOOKAHEAD_NS = SECOND
"""How far the join reads ahead of the event that it completes."""
IDLE_NS = 6 * HOUR
"""A workload that is silent for this long is forgotten."""
MAX_TOOL_EVENTS = 4096


class WorkloadState(Shape):
    version: int
    clock_ns: int = 0
    """The time of the latest event learnt."""
    join: Join = field(default_factory=Join)
    memory: Memory = field(default_factory=Memory)
    findings: FindingStore = field(default_factory=FindingStore, name="ledger")
    tool_events: dict[str, bool] = {}
    """The uids of recent tool events, since each comes back at a new time with every request's history."""
    # The early lane uses none of the rest.
    settled_ns: int = -1
    last_uid: str = ""
    held: list[EnrichedEvent] = []
    """The events that the join has learnt from, and that wait for the lookahead to pass."""
    correlations: CorrelationState = field(default_factory=CorrelationState)
    window: Window | None = None
    scope: Scope | None = None
    evictions_reported: dict[str, int] = {}
    is_seen: bool = False
    """A sensor has seen this key, so a sandbox did not invent it."""


def ready_ns(window: Window) -> int:
    """The watermark at which every workload has handed in its window of the same end. It is a whole second."""
    return window.end_ns + LOOKAHEAD_NS


class WorkloadStage:
    """The rules, the join and the detectors. Its driver keeps each workload's states and unsettled events."""

    def __init__(self, config: Config, rules: RuleSet) -> None:
        self.rules = rules
        self._detectors = Detectors(config)
        self.profiles = runs.call_profiles(rules, self._detectors)
        self._network = config.network
        self._ttl_ns = config.detection.update_ttl_ns

    def new_state(self) -> WorkloadState:
        return WorkloadState(STATE_VERSION)

    def match_rules(
        self, event: Event, scope: Scope, arrival_ns: int | None = None, *, may_match: bool = True
    ) -> EnrichedEvent:
        """Run the stateless rules, unless its call's profile has ruled them out.

        A live event that is dated after its arrival settles as of its arrival.
        """
        if hits := self.rules.match(event) if may_match else ():
            encode_state(hits)  # if a hit cannot be stored, fail on this one event, and not later on its whole queue
        routine = not hits and scope.forged is None and self._detectors.is_routine(event)
        if arrival_ns is None:
            return EnrichedEvent(event, scope, event.unmapped.time_ns, hits, (), routine)
        time_ns = min(event.unmapped.time_ns, arrival_ns)
        return EnrichedEvent(event, scope, time_ns, hits, (), routine, arrival_ns - time_ns)

    def screen_run(
        self, profiles: Sequence[runs.CallProfile], early_state: Callable[[], WorkloadState] | None
    ) -> Iterator[int]:
        """The places in a run of the events that need `match_rules`, or the early lane if there is one.

        Process each before asking for the next, as it may make a detector track a later one's file.
        """
        memory = None
        for index, profile in enumerate(profiles):
            if profile.may_match:
                yield index
            elif early_state is not None and not profile.is_routine:
                memory = memory or early_state().memory
                if profile.path is None or self._detectors.tracks(memory, profile.path):
                    yield index

    def process_early(self, state: WorkloadState, enriched: EnrichedEvent) -> list[Conclusion]:
        """Run the detectors on an event as it arrives, and return provisional findings. Skip a routine event.

        Call this before storing the event for `settle`, because it records its hits on the event.
        """
        if _is_known_tool_event(state, enriched) or self._detectors.ignores(state.memory, enriched):
            return []
        early = replace(enriched)
        early.clock_ns = state.clock_ns = max(state.clock_ns, enriched.time_ns)
        state.join.learn(early, self._network)
        state.join.resolve(early, self._network)
        detected = self._detectors.observe(state.memory, early)
        conclusions: list[Conclusion] = []
        for hit in (*filter(self.rules.reports, enriched.hits), *detected):
            if (hit.severity or hit.signature.severity) < ALERT or self.rules.suppressed(
                hit, early.scope, enriched.time_ns
            ):
                continue
            uid = enriched.event.metadata.uid
            alert = with_context(hit, early)
            updates = state.findings.record(
                alert, early.scope, enriched.time_ns, uid, self._ttl_ns, lag_ns=enriched.lag_ns, provisional=True
            )
            news: list[Conclusion] = [*updates, *state.findings.publish()]
            # If the response works, the later events that would have confirmed this never happen.
            if news and hit in detected:
                enriched.early_hits = (*enriched.early_hits, hit)
            conclusions += news
        return conclusions

    def replay_early(self, state: WorkloadState, enriched: EnrichedEvent) -> None:
        """Show a rebuilt early state an event whose conclusions, or error, were returned when it arrived."""
        with suppress(Exception):
            self.process_early(state, replace(enriched, settled=False))

    def settle(self, state: WorkloadState, events: Iterable[EnrichedEvent], watermark_ns: int) -> Results:
        """Judge the events that the watermark has reached, given in any order; or none, once it reaches `due_ns`."""
        out = Results()
        held = deque(state.held)
        for enriched in runs.in_order(events, state.settled_ns):
            if enriched.event.metadata.uid == state.last_uid:  # duplicates sort together; the lake drops later ones
                if (rest := runs.cut(enriched, 1)[1]) is None:
                    continue
                enriched = rest
            run = enriched.run
            state.last_uid = enriched.event.metadata.uid if run is None else run.uids[-1]
            if enriched.event.unmapped.tool is not None and _is_known_tool_event(state, enriched):
                continue
            clock_ns = enriched.time_ns
            if clock_ns <= state.settled_ns:
                clock_ns, enriched.event.unmapped.late = state.settled_ns + 1, True
                enriched.run = run and run.with_header(late=True)
            if clock_ns < state.clock_ns:
                clock_ns = state.clock_ns
            elif clock_ns - state.clock_ns > IDLE_NS:
                self._advance(state, held, clock_ns - 1, out)
                self._forget(state, out)
            if held and held[0].clock_ns < clock_ns - LOOKAHEAD_NS:
                self._judge_held(state, held, clock_ns - LOOKAHEAD_NS - 1, out, enriched)
            state.clock_ns = clock_ns if run is None else max(clock_ns, run.times_ns[-1])
            enriched.clock_ns, enriched.settled = clock_ns, True
            try:
                state.join.learn(enriched, self._network)
            except Exception as error:
                out.reject_event(enriched.event, error)
            held.append(enriched)
        self._advance(state, held, watermark_ns, out)
        state.held = list(held)
        state.settled_ns = max(state.settled_ns, watermark_ns)
        out.conclusions.extend(state.findings.publish())
        return out

    def due_ns(self, state: WorkloadState) -> int:
        """The watermark at which to call `settle` again, even if no event has come."""
        if state.held:
            return state.held[0].clock_ns + LOOKAHEAD_NS
        due_ns = ready_ns(state.window) if state.window is not None else state.clock_ns + IDLE_NS
        return min(due_ns, state.correlations.due_ns + 1 + LOOKAHEAD_NS)

    def is_expired(self, state: WorkloadState) -> bool:
        """Whether the driver should drop both of this workload's states."""
        return state.settled_ns - state.clock_ns >= IDLE_NS

    def _advance(self, state: WorkloadState, held: deque[EnrichedEvent], watermark_ns: int, out: Results) -> None:
        self._judge_held(state, held, watermark_ns - LOOKAHEAD_NS, out)
        self._pass_time(state, watermark_ns - LOOKAHEAD_NS, out)

    def _judge_held(
        self,
        state: WorkloadState,
        held: deque[EnrichedEvent],
        until_ns: int,
        out: Results,
        coming: EnrichedEvent | None = None,
    ) -> None:
        """A run that is only partly due stays whole if the event that is about to be learnt cannot bear on it."""
        while held and held[0].clock_ns <= until_ns:
            enriched, window = held.popleft(), state.window
            clock_ns = enriched.clock_ns
            if window is None or window.end_ns <= clock_ns or state.correlations.due_ns < clock_ns:
                self._pass_time(state, clock_ns, out)
            if enriched.run is not None:
                end_ns = state.window.end_ns if state.window else _window_end_ns(clock_ns)
                limit_ns = min(end_ns - 1, state.correlations.due_ns)
                if until_ns < enriched.run.times_ns[-1] <= limit_ns and coming and not bears_on_run(coming, enriched):
                    held.appendleft(enriched)
                    return
                enriched, rest = runs.cut_at(enriched, min(until_ns, limit_ns))
                if rest is not None:
                    held.appendleft(rest)
            self._judge(state, enriched, out)

    def _pass_time(self, state: WorkloadState, time_ns: int, out: Results) -> None:
        """Decide what rests on an absence, and hand in a window that has ended."""
        window = state.window
        if window is not None and window.end_ns <= time_ns:
            self._expire_correlations(state, window.end_ns - 1, out)
            self._record(state, _overflows(state), window.scope, window.end_ns - 1, None, out)
            window.under_alert = state.findings.is_under_alert(window.end_ns)
            out.windows.append(window)
            state.window = None
        if state.correlations.due_ns < time_ns:
            self._expire_correlations(state, time_ns, out)

    def _expire_correlations(self, state: WorkloadState, time_ns: int, out: Results) -> None:
        while state.scope is not None and (due_ns := state.correlations.due_ns) < time_ns:
            self._record(state, self.rules.expire(state.correlations, due_ns + 1), state.scope, due_ns, None, out)
            if state.correlations.due_ns == due_ns:
                return

    def _judge(self, state: WorkloadState, enriched: EnrichedEvent, out: Results) -> None:
        try:
            self._detect(state, enriched, out)
            annotated(enriched)
        except Exception as error:  # the event is still stored, and the workload keeps its state
            out.reject_event(enriched.event, error)
            enriched.event.metadata.tags = tags_of(enriched.scope)
        event = enriched.event
        out.events.append(event if enriched.run is None else with_tags(enriched.run, event.metadata.tags))

    def _detect(self, state: WorkloadState, enriched: EnrichedEvent, out: Results) -> None:
        state.join.resolve(enriched, self._network)
        scope, window = enriched.scope, state.window
        state.scope = scope
        if window is None:
            window = state.window = Window(scope, _window_end_ns(enriched.clock_ns))
        elif (known := window.scope.attribution) is not scope.attribution and scope.attribution.rank > known.rank:
            window.scope = scope
        if enriched.run is not None:
            self._detect_in_run(state, window, enriched, enriched.run, out)
            return
        window.add(enriched)
        if not enriched.routine and (enriched.early_hits or not self._detectors.ignores(state.memory, enriched)):
            self._observe(state, window, enriched, out)

    def _detect_in_run(
        self, state: WorkloadState, window: Window, enriched: EnrichedEvent, run: EventRun, out: Results
    ) -> None:
        """What `Window.add` and the detectors would do with each event. Most need no object."""
        window.first_uid, uids, counts = window.first_uid if window.events else run.uids[0], run.uids, window.counts
        window.events += run.size
        for index, profile in enumerate(map(self.profiles.__getitem__, run.calls)):
            for rate in profile.rates:
                counts[rate] += 1.0
            if profile.is_routine:
                continue
            if profile.trait is not None and profile.trait not in window.traits:
                window.keep(profile.trait, uids[index])
            if profile.path is None or self._detectors.tracks(state.memory, profile.path):
                single, window.last_uid = runs.single(enriched, index), uids[index]
                try:
                    self._observe(state, window, single, out)
                except Exception as error:
                    out.reject_event(single.event, error)
        window.last_uid = uids[-1]

    def _observe(self, state: WorkloadState, window: Window, enriched: EnrichedEvent, out: Results) -> None:
        event, scope = enriched.event, enriched.scope
        hits = self._detectors.observe(state.memory, enriched)
        if enriched.found_names:
            window.note_found(enriched.found_names)
        if enriched.hits:
            hits += self.rules.correlate(state.correlations, enriched.hits, event, scope)
            window.observations += self.rules.observations(enriched.hits, event, scope)
            del window.observations[MAX_OBSERVATIONS:]
        if hits or enriched.early_hits:
            distinct = [with_context(hit, enriched) for hit in _distinct(hits, enriched.early_hits)]
            self._record(state, distinct, scope, enriched.time_ns, enriched, out)

    def _record(
        self,
        state: WorkloadState,
        hits: Iterable[Hit],
        scope: Scope,
        time_ns: int,
        enriched: EnrichedEvent | None,
        out: Results,
    ) -> None:
        event_uid, lag_ns = (enriched.event.metadata.uid, enriched.lag_ns) if enriched else (None, 0)
        for hit in hits:
            if not self.rules.suppressed(hit, scope, time_ns):
                out.conclusions.extend(
                    state.findings.record(hit, scope, time_ns, event_uid, self._ttl_ns, lag_ns=lag_ns)
                )
                if state.window is not None:
                    state.window.note(hit)

    def _forget(self, state: WorkloadState, out: Results) -> None:
        """Start afresh after a long silence, as a driver that had dropped the state in the meantime would."""
        out.conclusions.extend(state.findings.publish())
        state.join, state.memory, state.findings = Join(), Memory(), FindingStore()
        state.correlations, state.evictions_reported = CorrelationState(), {}


def _window_end_ns(clock_ns: int) -> int:
    return (clock_ns // WINDOW_NS + 1) * WINDOW_NS


def _overflows(state: WorkloadState) -> list[Hit]:
    processes = state.join.processes
    counts = overflow.evictions(state.memory, sees_exits=processes.sees_exits)
    hits = []
    for what, count in (("processes", processes.evicted), ("rule windows", state.correlations.evicted), *counts):
        if count and count > state.evictions_reported.get(what, 0):
            state.evictions_reported[what] = count
            hits.append(overflow.hit_of(what, count))
    return hits


def _is_known_tool_event(state: WorkloadState, enriched: EnrichedEvent) -> bool:
    """Whether this tool event was seen before. A batch that a gateway sends again would look like a loop."""
    if enriched.event.unmapped.tool is None:
        return False
    uid = enriched.event.metadata.uid
    is_repeat = uid in state.tool_events
    remember(state.tool_events, uid, True, MAX_TOOL_EVENTS)
    return is_repeat


def _distinct(hits: Iterable[Hit], early_hits: Iterable[Hit]) -> Iterable[Hit]:
    return {(hit.signature.id, hit.subject): hit for hit in (*early_hits, *hits)}.values()
