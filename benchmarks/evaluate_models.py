"""With every rule off, do the models rank simulated deviants in their cohort's top 2%, and does counting events?

python benchmarks/evaluate_models.py [SEED...]
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sandlatch.connectors.normalizer import Normalizer
from sandlatch.detections.models.baseline import Score
from sandlatch.detections.models.window import Window
from sandlatch.detections.rules import load_rules
from sandlatch.pipelines.embedded import Cohorts, Workloads
from sandlatch.pipelines.stages.attribute import AttributeStage
from sandlatch.pipelines.stages.cohort import CohortStage, CohortState
from sandlatch.pipelines.stages.state import Conclusion
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event
from sandlatch.schemas.findings import Finding
from sandlatch.schemas.objects import ALERT
from sandlatch.simulate import DEVIANCE, Fleet

HELD_OUT_SEEDS = (101, 102, 103)
"""The models were tuned on seeds below 100 only."""
WORKLOADS, EVENTS_EACH, DEVIANT_SHARE, TOP_SHARE = 1200, 200, 0.01, 0.02
METHODS = ("models", "events in all", "events in the busiest window")

_NO_RULES = Config.model_validate({"rules": {"builtin": False}})
_RECORDS_A_BATCH = 20_000


@dataclass
class Figures:
    deviants: Counter[str] = field(default_factory=Counter)
    """By kind."""
    in_top: dict[str, Counter[str]] = field(default_factory=lambda: {method: Counter() for method in METHODS})
    """By method, then by kind."""
    ordinary: int = 0
    noted: Counter[str] = field(default_factory=Counter)
    """Workloads with any finding, by `deviant` or `ordinary`."""
    alerted: Counter[str] = field(default_factory=Counter)

    def share(self, method: str = "models") -> float:
        return self.in_top[method].total() / self.deviants.total()

    def lines(self) -> Iterator[str]:
        yield f"| Deviance | Workloads | {' | '.join(method.capitalize() for method in METHODS)} |"
        yield "|---|---|---|---|---|"
        for kind in DEVIANCE:
            yield f"| {kind} | {self.deviants[kind]} | {' | '.join(str(self.in_top[each][kind]) for each in METHODS)} |"
        yield f"| all | {self.deviants.total()} | {' | '.join(f'{self.share(each):.0%}' for each in METHODS)} |"
        yield ""
        for group, size in (("deviant", self.deviants.total()), ("ordinary", self.ordinary)):
            yield f"Of {size:,} {group} workloads, {self.noted[group]} had a finding, {self.alerted[group]} an alert."


class _PeakScores(CohortStage):
    """Keeps each workload's highest score, whether or not it became a finding."""

    peaks: dict[str, float]

    def scored(self, state: CohortState, scores: Iterable[Score]) -> Iterator[Conclusion]:
        scores = list(scores)
        for score in scores:
            workload = score.visit.window.scope.key
            self.peaks[workload] = max(self.peaks.get(workload, 0.0), score.anomaly)
        return super().scored(state, scores)


def evaluate(
    seeds: Sequence[int] = HELD_OUT_SEEDS, workloads: int = WORKLOADS, events_each: int = EVENTS_EACH
) -> Figures:
    figures = Figures()
    for seed in seeds:
        fleet = Fleet(workloads, workloads * events_each, seed, deviants=round(workloads * DEVIANT_SHARE))
        _tally(figures, list(_windows(fleet)), {each.workload: each.kind for each in fleet.truth()})
    return figures


def _windows(fleet: Fleet) -> Iterator[Window]:
    """The fleet's records, through the real connectors and the first two stages."""
    normalizer, attribute = Normalizer(_NO_RULES.redaction), AttributeStage()
    workloads = Workloads(_NO_RULES, load_rules(_NO_RULES.rules))
    for position, record in enumerate(fleet.records(), 1):
        for output in normalizer.line(record.data, record.file, str(position)):
            if isinstance(output, Event):
                workloads.add(output, attribute.attribute(output.unmapped.ids, output.unmapped.time_ns))
            elif isinstance(output, Binding):
                attribute.bind(output)
        if position % _RECORDS_A_BATCH == 0:
            yield from workloads.advance(record.time_ns - 1).windows
    yield from workloads.advance().windows


def _tally(figures: Figures, windows: Sequence[Window], kinds: Mapping[str, str]) -> None:
    cohorts = Cohorts(_NO_RULES, load_rules(_NO_RULES.rules))
    stage = cohorts.stage = _PeakScores(_NO_RULES, cohorts.stage.rules)
    stage.peaks = {}
    findings = [each for each in cohorts.advance(windows) if isinstance(each, Finding)]

    members: dict[str, set[str]] = defaultdict(set)
    totals: dict[str, float] = defaultdict(float)
    busiest: dict[str, float] = defaultdict(float)
    for window in windows:
        members[window.scope.cohort].add(window.scope.key)
        totals[window.scope.key] += window.events
        busiest[window.scope.key] = max(busiest[window.scope.key], window.events)
    for method, scores in zip(METHODS, (stage.peaks, totals, busiest), strict=True):
        for cohort in members.values():
            # A tie goes against the deviant.
            ranked = sorted(cohort, key=lambda workload: (-scores.get(workload, 0.0), workload in kinds))
            top = ranked[: int(len(ranked) * TOP_SHARE)]
            figures.in_top[method].update(kinds[workload] for workload in top if workload in kinds)

    figures.deviants.update(kinds.values())
    figures.ordinary += len(totals) - len(kinds)
    for counter, least in ((figures.noted, 0), (figures.alerted, ALERT)):
        reported = {finding.metadata.tag("workload") for finding in findings if finding.severity_id >= least}
        counter.update("deviant" if workload in kinds else "ordinary" for workload in reported if workload)


if __name__ == "__main__":
    print(*evaluate([int(seed) for seed in sys.argv[1:]] or HELD_OUT_SEEDS).lines(), sep="\n")
