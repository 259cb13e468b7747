"""The drivers of the workload and cohort stages: queueing, settling, retraction, eviction and recovery from errors."""

from bisect import bisect_right, insort
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from sandlatch.detections.capped import remember
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.detections.models.window import Window
from sandlatch.engine import runs
from sandlatch.engine.cohort import CohortStage, CohortState
from sandlatch.engine.keyed import KeyedDriver, Queues, Timed
from sandlatch.engine.state import Results, encode_state, state_decoder
from sandlatch.engine.unbound import Retraction
from sandlatch.engine.workload import LOOKAHEAD_NS, WorkloadStage, WorkloadState, ready_ns
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.event_runs import EventRun, Events, expanded, with_tags
from sandlatch.schemas.findings import Finding
from sandlatch.schemas.scope import Scope, tags_of
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND

_SUPPRESSED = 3
"""OCSF's `status_id` for a finding that no longer stands."""
_MAX_UNJUDGED = 100_000

_time_of, _is_routine, _call_of = attrgetter("time_ns"), attrgetter("is_routine"), attrgetter("call")
_decode_workload = state_decoder(WorkloadState)
_decode_cohort = state_decoder(CohortState)


class WorkloadDriver(KeyedDriver[WorkloadStage, WorkloadState, EnrichedEvent]):
    """Drives the workload stage.

    `advance` settles about `slice_events` at a time, so that a runner can attend to arrivals in between.
    `max_unattributed` caps the states of keys that no sensor has seen, which a sandbox can invent without end.
    """

    def __init__(
        self,
        stage: WorkloadStage,
        pending: Queues[EnrichedEvent] | None = None,
        *,
        slice_events: int | None = None,
        max_unattributed: int | None = None,
    ) -> None:
        super().__init__(stage, pending or Queues(lambda each: each.run.weight if each.run else 1))
        self.early_states: dict[str, WorkloadState] = {}
        self.unjudged: dict[str, None] = {}
        """The latest keys for which the early lane failed on a sensor's event. The gate treats that as a gap."""
        self.evicted = 0
        self._slice_events, self._max_unattributed = slice_events, max_unattributed
        self._unattributed: OrderedDict[str, None] = OrderedDict()

    def process(self, events: Iterable[tuple[Events, Scope]], arrival_ns: int | None = None) -> Results:
        """Queue events. Those that are live have a time of arrival, and go through the early lane first."""
        results = Results()
        queued: dict[str, list[Timed[EnrichedEvent]]] = defaultdict(list)
        for enriched in self.process_early(events, arrival_ns, results):
            queued[enriched.scope.key].append((enriched.time_ns, enriched))
        if queued:
            self.pending.add(queued)
        return results

    def process_early(
        self, events: Iterable[tuple[Events, Scope]], arrival_ns: int | None, results: Results
    ) -> Iterator[EnrichedEvent]:
        """`process`, for a caller that queues the events itself or never settles them.

        Runs must come from `AttributeStage.scoped`, with the same time of arrival.
        """
        for event, scope in events:
            if isinstance(event, EventRun):
                yield from self._process_run(event, scope, arrival_ns, results)
            else:
                yield self._process_event(event, scope, arrival_ns, results)

    def _process_event(
        self, event: Event, scope: Scope, arrival_ns: int | None, results: Results, *, may_match: bool = True
    ) -> EnrichedEvent:
        enriched = None
        try:
            enriched = self.stage.match_rules(event, scope, arrival_ns, may_match=may_match)
            if arrival_ns is not None and not enriched.routine:
                results.conclusions += self.stage.process_early(self._early_state(scope.key), enriched)
        except Exception as error:
            results.reject_event(event, error)
            if scope.attribution.is_seen:
                remember(self.unjudged, scope.key, None, _MAX_UNJUDGED)
        return enriched or EnrichedEvent(event, scope, min(event.unmapped.time_ns, arrival_ns or END_OF_TIME))

    def _process_run(
        self, run: EventRun, scope: Scope, arrival_ns: int | None, results: Results
    ) -> list[EnrichedEvent]:
        """An event that has a hit leaves its run, since the hit is stored with it."""
        early_state = None if arrival_ns is None else partial(self._early_state, scope.key)
        alone: dict[int, EnrichedEvent] = {}
        profiles: list[runs.CallProfile] = []
        index = -1
        try:
            profiles += map(self.stage.profiles.__getitem__, run.calls)
            run.calls[:] = map(_call_of, profiles)
            for index in self.stage.screen_run(profiles, early_state):
                event, may_match = run.event(index), profiles[index].may_match
                enriched = self._process_event(event, scope, arrival_ns, results, may_match=may_match)
                if enriched.hits or enriched.early_hits:
                    alone[index] = enriched
        except Exception:  # the rest go one by one, so that only those that meet the fault are rejected
            for place in range(index + 1, run.size):
                alone[place] = self._process_event(run.event(place), scope, arrival_ns, results)
        if len(alone) == run.size:
            return [*alone.values()]
        if alone:
            run = run.selected([place not in alone for place in range(run.size)])
        time_ns, is_routine = run.times_ns[0], all(map(_is_routine, profiles))
        lag_ns = 0 if arrival_ns is None else arrival_ns - time_ns
        return [*alone.values(), EnrichedEvent(run.event(0), scope, time_ns, (), (), is_routine, lag_ns, run)]

    def settle(self, key: str, items: list[EnrichedEvent], watermark_ns: int) -> Results:
        state = self.states.get(key) or self.stage.new_state()
        held = state.held
        try:
            results = self.stage.settle(state, items, watermark_ns)
        except Exception as error:  # the stage deals with an error on one event, so this state itself is at fault
            self.drop(key)
            results = Results([_tagged(each) for each in (*held, *items)])
            results.reject("a whole workload", encode([each.metadata.uid for each in expanded(results.events)]), error)
            return results
        if self.stage.is_expired(state):
            self.drop(key)
        else:
            state.is_seen = state.is_seen or any(each.scope.attribution.is_seen for each in items)
            self._keep(key, state)
        return results

    def restore(self, key: str, snapshot: bytes) -> None:
        state = _decode_workload(snapshot)
        scopes = (state.scope, *(each.scope for each in state.held))  # for a snapshot from before `is_seen`
        state.is_seen = state.is_seen or any(scope and scope.attribution.is_seen for scope in scopes)
        self._keep(key, state)
        self.changed.discard(key)

    def slice_end_ns(self, key: str) -> int:
        """The watermark at which `advance` would do one slice of this key's work."""
        queue, size = self.pending.by_key.get(key, ()), self._slice_events
        return self._slice_end_ns(key, queue[size][0] if size and len(queue) > size else END_OF_TIME)

    def retract(self, retraction: Retraction, now_ns: int) -> list[Finding]:
        """Take events away from a key, as they are about to be judged under another. Suppress their findings."""
        key, uids = retraction.key, retraction.event_uids
        early, state = self._early_state(key), self.states.get(key)
        del self.early_states[key]
        queued = self.singles(self.pending.take({key: END_OF_TIME}).get(key, ()))
        if others := [(each.time_ns, each) for each in queued if each.event.metadata.uid not in uids]:
            self.pending.add({key: others})
        findings = {uid: each.finding for uid, each in early.findings.folds.items()}
        if state is not None:
            findings |= {uid: each.finding for uid, each in state.findings.folds.items()}
            state.held = [each for each in self.singles(state.held) if each.event.metadata.uid not in uids]
            state.last_uid = ""  # or a lone event would be skipped as a duplicate
            self._keep(key, state)
        return [
            replace(
                finding,
                status_id=_SUPPRESSED,
                message=f"Judged again as {retraction.workload}'s: {finding.message}",
                metadata=replace(finding.metadata, modified_time=now_ns // MILLISECOND),
            )
            for finding in findings.values()
            if key != retraction.workload and finding.unmapped.deciding_event in uids
        ]

    def singles(self, items: Iterable[EnrichedEvent]) -> Iterator[EnrichedEvent]:
        return runs.singles(items, self.stage.profiles)

    def is_drained(self, key: str) -> bool:
        """Whether dropping this key would lose no event and no window."""
        state = self.states.get(key)
        return key not in self.pending.by_key and (state is None or not (state.held or state.window))

    def drop(self, key: str) -> None:
        self._delete(key)
        self.early_states.pop(key, None)
        self._unattributed.pop(key, None)

    def _snapshot_candidates(self, state: WorkloadState) -> Iterator[WorkloadState]:
        """If the whole state cannot be encoded, store the held events alone, since no queue has them any more."""
        yield state
        yield WorkloadState(state.version, state.clock_ns, settled_ns=state.settled_ns, held=state.held)

    def _take(self, watermarks_ns: Mapping[str, int]) -> Mapping[str, list[EnrichedEvent]]:
        """The part of a run that is after the watermark goes back in its queue."""
        taken, later = {}, {}
        for key, items in super()._take(watermarks_ns).items():
            taken[key], rest = runs.split_at(items, watermarks_ns[key])
            if rest:
                later[key] = [(each.time_ns, each) for each in rest]
        if later:
            self.pending.add(later)
        return taken

    def _in_slices(self, key: str, items: list[EnrichedEvent], watermark_ns: int) -> Iterator[Results]:
        start, until_ns, size = 0, None, self._slice_events
        while until_ns != watermark_ns:
            next_ns = items[start + size].time_ns if size and len(items) > start + size else END_OF_TIME
            until_ns = min(self._slice_end_ns(key, next_ns), watermark_ns)
            end = bisect_right(items, until_ns, start, key=_time_of)
            due, rest = runs.split_at(items[start:end], until_ns)
            for each in rest:
                insort(items, each, end, key=_time_of)
            yield self.settle(key, due, until_ns)
            start = end

    def _slice_end_ns(self, key: str, end_of_queued_ns: int) -> int:
        """A burst piles up twice: in the queue, and then among the events that are held for the lookahead."""
        state, size = self.states.get(key), self._slice_events
        if state is None or not size or len(state.held) <= size:
            return end_of_queued_ns
        return min(end_of_queued_ns, state.held[size].clock_ns + LOOKAHEAD_NS)

    def _early_state(self, key: str) -> WorkloadState:
        """Made on first use from a copy of the settled state, and the events that have yet to settle."""
        if key not in self.early_states:
            snapshot = self.snapshot(key)
            state = self.early_states[key] = _decode_workload(snapshot) if snapshot else self.stage.new_state()
            held, state.held, state.window = state.held, [], None
            queued = runs.in_order(self.pending.peek(key))
            for enriched in self.singles(each for each in (*held, *queued) if not each.routine):
                if not enriched.routine:  # what it concludes was returned when it arrived
                    self.stage.replay_early(state, enriched)
        return self.early_states[key]

    def _keep(self, key: str, state: WorkloadState) -> None:
        self._put(key, state, self.stage.due_ns(state))
        self._unattributed.pop(key, None)
        if state.is_seen or self._max_unattributed is None:
            return
        self._unattributed[key] = None
        while len(self._unattributed) > self._max_unattributed:
            if self.states[oldest := next(iter(self._unattributed))].held:
                return
            self.drop(oldest)
            self.evicted += 1


class CohortDriver(KeyedDriver[CohortStage, CohortState, Window]):
    """Drives the cohort stage."""

    def process(self, windows: Iterable[Window]) -> None:
        """Queue windows until every workload has handed in its own of the same end."""
        for window in windows:
            self.pending.add({window.scope.cohort: [(ready_ns(window), window)]})

    def settle(self, key: str, items: list[Window], watermark_ns: int) -> Results:
        state, results = self.states.get(key) or self.stage.new_state(), Results()
        try:
            results.conclusions += self.stage.settle(state, items)
            results.conclusions += self.stage.pass_time(state, key, watermark_ns)
        except Exception as error:
            results.reject(f"{len(items)} windows", encode_state(items), error)
            self._put(key, state, None)  # a timer would fail again at once
        else:
            self._put(key, state, self.stage.due_ns(state))
        return results

    def restore(self, key: str, snapshot: bytes) -> None:
        state = _decode_cohort(snapshot)
        self._put(key, state, self.stage.due_ns(state))
        self.changed.discard(key)

    def warming_up(self) -> dict[str, str]:
        """The cohorts whose models do not score yet, and how far each has come."""
        return {name: progress for name, state in self.states.items() if (progress := self.stage.warming_up(state))}


def _tagged(enriched: EnrichedEvent) -> Events:
    return with_tags(enriched.run or enriched.event, tags_of(enriched.scope))
