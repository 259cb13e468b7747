"""All of the drivers, connected inside one process. Flink connects the same drivers as operators."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.engine.attribute import AttributeStage, may_improve
from sandlatch.engine.cohort import CohortStage
from sandlatch.engine.drivers import CohortDriver, WorkloadDriver
from sandlatch.engine.keyed import EncodedQueues
from sandlatch.engine.state import Results, Settings
from sandlatch.engine.unbound import Arrival, UnboundDriver
from sandlatch.engine.workload import IDLE_NS, LOOKAHEAD_NS, WorkloadStage
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.event import Event
from sandlatch.schemas.event_runs import Events, with_tags
from sandlatch.schemas.scope import Attribution, Scope, tags_of
from sandlatch.schemas.times import MILLISECOND

SLICE_EVENTS = 16
MAX_UNATTRIBUTED = 20_000
LONG_TEXT_CHARS = 16_384
"""Settling a slice of tool events with more text than this can take longer than a neighbour should wait."""


def text_chars(event: Events) -> int:
    """The length of a tool's result or arguments, which the cost of judging its event grows with."""
    tool = event.unmapped.tool if isinstance(event, Event) else None
    return len(tool.result or tool.arguments or "") if tool else 0


class Settling(NamedTuple):
    """The work of one watermark, to be read in this order."""

    unbound: Iterator[Results]
    slow: Iterator[Results] | None
    """The workloads with long texts, for a thread to read."""
    bound: Iterator[Results]
    """No retraction touches these, so `reprocess` may be called between any two."""


class _Stage(WorkloadStage):
    """The workload stage, which does not match an event's rules again if `LocalEngine.match_ahead` has done so."""

    matched: EnrichedEvent | None = None

    def match_rules(
        self, event: Event, scope: Scope, arrival_ns: int | None = None, *, may_match: bool = True
    ) -> EnrichedEvent:
        if self.matched is None or self.matched.event is not event:
            return super().match_rules(event, scope, arrival_ns, may_match=may_match)
        enriched, self.matched = self.matched, None
        enriched.scope = scope
        return enriched


class LocalEngine:
    """The engine for live events. In what its methods return, `events` have passed the early lane, and not settled.

    With `settles` off it runs the early lane alone, for a node whose events are settled elsewhere.
    """

    def __init__(
        self, settings: Settings, retained: EncodedQueues[Arrival] | None = None, *, settles: bool = True
    ) -> None:
        self.settings, self._settles = settings, settles
        self.attribute = AttributeStage()
        wait_ms = settings.config.detection.binding_wait_ns // MILLISECOND
        self.unbound = UnboundDriver(self.attribute.scope_of, wait_ms, retained=retained)
        self._stage = _Stage(*settings)
        self.workloads = WorkloadDriver(self._stage, slice_events=SLICE_EVENTS, max_unattributed=MAX_UNATTRIBUTED)
        self.cohorts = CohortDriver(CohortStage(*settings))
        self._has_new_bindings = True
        self._ended: set[str] = set()
        self._slow_until_ns: dict[str, int] = {}
        """For each key with a long text, the watermark by which that has been judged."""

    def configure(self, settings: Settings) -> None:
        if settings is not self.settings:
            self.settings = settings
            self.workloads.stage = self._stage = _Stage(*settings)
            self.cohorts.stage = CohortStage(*settings)

    def bind(self, line: Binding | Sighting) -> None:
        """Call `release` next, for the events that were waiting for it."""
        self.attribute.bind(line)
        self._has_new_bindings = True
        if isinstance(line, Binding):
            self._ended.discard(line.workload)

    def match_ahead(self, event: Event, arrival_ns: int) -> None:
        """Do the stateless part of `process` for one tool event. A thread may call it while others are processed."""
        stage = self._stage
        with suppress(Exception):  # `process` meets the same fault, and reports it
            stage.matched = stage.match_rules(event, Scope("", Attribution.NONE), arrival_ns)

    def process(self, record: Events, arrival_ns: int) -> Results:
        passing = [
            (each, scope)
            for each, scope in self.attribute.scoped(record, arrival_ns)
            if not may_improve(scope) or self.unbound.admit([Arrival(-(-arrival_ns // MILLISECOND), each, scope)])
        ]
        return self._process(passing, arrival_ns)

    def release(self, now_ns: int) -> Iterator[Results]:
        """Process the events that have their binding, or have waited long enough for one."""
        for arrival_ms, group in groupby(self.unbound.release(now_ns // MILLISECOND), lambda each: each.arrival_ms):
            yield self._process([(each.event, each.scope) for each in group], arrival_ms * MILLISECOND)

    def reprocess(self, now_ns: int) -> Iterator[Results]:
        """Process again, a slice at a time, the events that a binding came too late for.

        They count as arriving now, so that a response holds for its usual time.
        """
        has_new_bindings, self._has_new_bindings = self._has_new_bindings, False
        for retraction, retained in self.unbound.take_bound() if has_new_bindings else ():
            events = [*self._not_retained(retraction.key, retraction.event_uids), *retained]
            retraction.event_uids.update(event.metadata.uid for event, _ in events)
            yield Results(conclusions=[*self.workloads.retract(retraction, now_ns)])
            for start in range(0, len(events), SLICE_EVENTS):
                yield self._process(events[start : start + SLICE_EVENTS], now_ns)

    def advance(self, watermark_ns: int) -> Settling:
        """Settle the workloads, as the results are read."""
        due = self.workloads.due(watermark_ns)
        slow = {key: due.pop(key) for key in self._slow_until_ns if key in due}
        unbound = {key: due.pop(key) for key in self.unbound.retained.by_key if key in due}
        self._slow_until_ns = {key: end_ns for key, end_ns in self._slow_until_ns.items() if end_ns >= watermark_ns}
        advance = self.workloads.advance
        return Settling(advance(unbound), advance(slow) if slow else None, advance(due))

    def expire(self, now_ns: int, watermark_ns: int) -> list[str]:
        """Forget the bindings that ended long ago, and name their workloads. Call it about once a minute."""
        self.unbound.expire(now_ns // MILLISECOND)
        self._ended.update(ended := self.attribute.expire(watermark_ns))
        for workload in list(filter(self.workloads.is_drained, self._ended)):
            self._ended.remove(workload)
            self.workloads.drop(workload)
        if not self._settles:  # otherwise an early state goes with its settled one
            for key in [key for key, state in self.workloads.early_states.items() if state.clock_ns < now_ns - IDLE_NS]:
                self.workloads.drop(key)
            self.workloads.changed.clear()
        return ended

    def _process(self, events: Sequence[tuple[Events, Scope]], arrival_ns: int) -> Results:
        if self._settles:
            results = self.workloads.process(events, arrival_ns)
        else:  # nothing is enforced on a key that a sandbox could have invented, and nothing here would evict one
            known = [
                each for each in events if each[1].attribution.is_seen or each[1].key in self.workloads.early_states
            ]
            list(self.workloads.process_early(known, arrival_ns, results := Results()))
        for event, scope in events:
            results.events.append(with_tags(event, tags_of(scope)))
            if self._settles and text_chars(event) > LONG_TEXT_CHARS:
                self._slow_until_ns[scope.key] = arrival_ns + 2 * LOOKAHEAD_NS
        return results

    def _not_retained(self, key: str, retained_uids: set[str]) -> Iterable[tuple[Event, Scope]]:
        """The events of a busy origin that have left the retained ones, but have yet to settle, and are now bound."""
        for enriched in self.workloads.singles(self.workloads.pending.peek(key)):
            event = enriched.event
            scope = self.attribute.scope_of(event, enriched.time_ns)
            if event.metadata.uid not in retained_uids and not may_improve(scope):
                yield event, scope
