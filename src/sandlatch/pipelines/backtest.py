"""What other rules would have found in a lake's events. Nothing is written."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from sandlatch.detections.detectors.sensors import ForgedTrace
from sandlatch.detections.models.signatures import SIGNATURES as MODEL_SIGNATURES
from sandlatch.detections.rules import RuleSet
from sandlatch.detections.step import Step
from sandlatch.lake.export import export
from sandlatch.lake.reader import Lake
from sandlatch.pipelines.stages.workload import WorkloadStage, WorkloadState
from sandlatch.policy.alerts import SIGNATURES as POLICY_SIGNATURES
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event, decode_event
from sandlatch.schemas.findings import Finding, decode_finding
from sandlatch.schemas.scope import scope_of
from sandlatch.schemas.times import END_OF_TIME

_BATCH_EVENTS = 20_000
_DECIDED_ELSEWHERE = {each.id for each in (*MODEL_SIGNATURES, *ForgedTrace.signatures, *POLICY_SIGNATURES)}
"""The workload stage cannot repeat these from stored events, so their absence is no change."""


class Difference(NamedTuple):
    added: list[Finding]
    removed: list[Finding]
    unchanged: int


def backtest(lake: Lake, config: Config, rules: RuleSet) -> Difference:
    """A finding whose severity changes is both removed and added."""
    ignored = _DECIDED_ELSEWHERE | rules.spanning_workloads
    stored = _latest(map(decode_finding, export(lake, "findings")), ignored)
    events = map(decode_event, export(lake, "events"))
    found = _latest(_findings(events, WorkloadStage(config, rules)), ignored)
    return Difference(
        added=[finding for key, finding in found.items() if key not in stored],
        removed=[finding for key, finding in stored.items() if key not in found],
        unchanged=len(found.keys() & stored.keys()),
    )


def _latest(findings: Iterable[Finding], ignored: set[str]) -> dict[tuple[str, str, str, int], Finding]:
    """Keyed without the uid, which for an event with no workload rests on a key that is not stored."""
    revised = {each.metadata.uid: each for each in findings if each.finding_info.analytic.uid not in ignored}
    return {
        (each.finding_info.analytic.uid, scope_of(each.metadata).key, each.unmapped.subject, each.severity_id): each
        for each in sorted(revised.values(), key=lambda each: (each.time, each.metadata.uid))
    }


def _findings(events: Iterator[Event], stage: WorkloadStage) -> Iterator[Finding]:
    """Events come in time order, so each batch moves the watermark to just before its last one."""
    states: dict[str, WorkloadState] = {}
    waiting: list[Step] = []
    watermark_ns = 0
    while watermark_ns < END_OF_TIME:
        batch = [stage.screen(event, scope_of(event.metadata)) for event in islice(events, _BATCH_EVENTS)]
        watermark_ns = batch[-1].time_ns - 1 if batch else END_OF_TIME
        ready: dict[str, list[Step]] = {key: [] for key in states}
        steps, waiting = waiting + batch, []
        for step in steps:
            (ready.setdefault(step.scope.key, []) if step.time_ns <= watermark_ns else waiting).append(step)
        for key, own_steps in ready.items():
            state = states[key] = states.get(key) or stage.new_state()
            conclusions = stage.settle(state, own_steps, watermark_ns).conclusions
            yield from (each for each in conclusions if isinstance(each, Finding))
            if stage.is_spent(state):
                del states[key]
