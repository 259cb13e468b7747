"""A cohort's models together: they measure a workload, score it, and learn from it within limits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import NamedTuple

from msgspec import field

from sandlatch.detections.models.calibration import Peaks, Tail
from sandlatch.detections.models.members import Habit, Member, Visit, new_member, retire
from sandlatch.detections.models.rarity import Census, Rarity
from sandlatch.detections.models.rates import Rates
from sandlatch.detections.models.traits import Family, child_of, family_of
from sandlatch.detections.models.usage import Usage
from sandlatch.detections.models.window import WINDOW_NS, Window
from sandlatch.schemas.objects import Shape

MAX_WINDOWS_TAUGHT = 10
MAX_TRAITS_TAUGHT = 256
"""By one workload in its hour."""
MAX_LESSONS = 48
"""The most windows of one end that the rates and tails learn from. Rarity learns from them all."""
MAX_RARE_A_FAMILY = 8
MAX_RISK_A_MEASURE = 12.0
"""Below the least alert threshold, so that one large build does not page anyone, however large."""
SIGNAL_POINTS = 4.0
"""What a context finding adds to a workload's risk, if no other workload of the cohort has it."""

_RARITIES = (Family.BINARY.value, Family.PAIR.value, Family.PATH.value, Family.DESTINATION.value)
_MEASURES = (*_RARITIES, "rate", "mix", "usage")
_SIGNAL, _PAIR = Family.SIGNAL.value, Family.PAIR.value
_NEGLIGIBLE = 0.05
_MAX_USES = 16
_LESSER_WEIGHT = 0.3
"""For all but the strongest measure. They are not independent: an unusual task is a little odd in every way."""

Evidence = dict[str, dict[str, float]]
"""For each measure, the features behind it and their raw amounts."""


class Score(NamedTuple):
    visit: Visit
    features: dict[str, float]
    """The points from each feature, context findings among them."""
    anomaly: float
    risk: float
    """The anomaly score, with each measure capped, plus the context findings' points."""


class Baseline(Shape):
    members: dict[str, Member] = {}
    rarity: Rarity = field(default_factory=Rarity)
    rates: Rates = field(default_factory=Rates)
    usage: Usage = field(default_factory=Usage)
    tails: dict[str, Tail] = field(default_factory=lambda: {measure: Tail() for measure in _MEASURES})
    scores: Peaks = field(default_factory=Peaks)
    risks: Peaks = field(default_factory=Peaks)
    evicted: int = 0
    unreviewed: int = 0
    """Windows since the last review."""

    def visits(self, windows: Sequence[Window]) -> list[Visit]:
        members, common = self.members, self.rarity.common
        visits = []
        for window in windows:
            key = window.scope.key
            member = members.get(key)
            if member is None:
                member = members[key] = new_member(key, window.end_ns)
                self.scores.enrol()
                self.risks.enrol()
            visits.append(Visit(window, member, [trait for trait in window.traits if trait not in common]))
        return visits

    def reviews(self, visits: Sequence[Visit], end_ns: int) -> list[Visit]:
        """Empty visits from the reported workloads that are silent, so that their scores follow what has been learnt.

        Without this, whoever came first, when everything was rare, would outrank the rest for good. They are spaced
        so as to cost a small share of what the real visits do.
        """
        self.unreviewed += len(visits)
        if self.unreviewed < len(self.members) / 2:
            return []
        self.unreviewed, present = 0, {visit.window.scope.key for visit in visits}
        return [
            Visit(Window(member.note.scope, end_ns, first_uid=member.note.event_uid), member, [])
            for key, member in self.members.items()
            if member.note and key not in present
        ]

    def absorb(self, visits: Sequence[Visit]) -> Census:
        """Add each window to what is remembered of its workload."""
        windows = [visit.window for visit in visits]
        for position, feature, amount in (*self.rates.excesses(windows), *self.usage.excesses(windows)):
            excesses = visits[position].member.excesses
            if amount > max(excesses.values(), default=_NEGLIGIBLE):  # one burst shows in several, and counts once
                visits[position].member.excesses = {feature: amount}
        census = Census(self.rarity, ((visit.member.id, visit.uncommon) for visit in visits if visit.may_teach))
        for window, member, uncommon in visits:
            for trait in uncommon:
                if census.is_rare(trait, member.id):
                    habit = member.rare.setdefault(trait, Habit(window.traits[trait]))
                    habit.uses = min(habit.uses + 1 + window.repeats.get(trait, 0), _MAX_USES)
        return census

    def score(self, visits: Sequence[Visit], evidence: Sequence[Evidence]) -> Iterator[Score]:
        """Workloads with nothing against them, now or before, are left out."""
        for visit, found in zip(visits, evidence, strict=True):
            if not (found or visit.member.note):
                continue
            totals = {measure: sum(amounts.values()) for measure, amounts in found.items()}
            points = {name: self.tails[name].points(total) for name, total in totals.items() if name != _SIGNAL}
            strongest = max(points, key=points.__getitem__, default=None)
            points = {name: each if name == strongest else each * _LESSER_WEIGHT for name, each in points.items()}
            anomaly = sum(points.values())
            capped = sum(min(each, MAX_RISK_A_MEASURE) for each in points.values())
            points[_SIGNAL] = SIGNAL_POINTS * totals.get(_SIGNAL, 0.0)
            features = {
                feature: points[measure] * amount / totals[measure]
                for measure, amounts in found.items()
                for feature, amount in amounts.items()
            }
            yield Score(visit, features, anomaly, capped + points[_SIGNAL])

    def learn(self, visits: Sequence[Visit]) -> None:
        rarity = self.rarity
        for visit in visits:
            window, member, uncommon = visit
            if not visit.may_teach:
                continue
            if member.since_ns == window.end_ns:
                rarity.enrol(member.id)
            for trait in uncommon:
                if member.traits_taught < MAX_TRAITS_TAUGHT:
                    member.traits_taught += rarity.learn(trait, member.id, window.end_ns)
        lessons = [visits[position] for position in _sample(visits)]
        for window, member, _ in lessons:
            member.windows_taught += 1
            for trait in window.traits:
                if trait in rarity.common:  # a sample is enough to keep these from expiring
                    rarity.learn(trait, member.id, window.end_ns)
        if lessons:
            for model in (self.rates, self.usage):
                model.learn([visit.window for visit in lessons])

    def calibrate(self, visits: Sequence[Visit], evidence: Sequence[Evidence]) -> None:
        """Learn how much evidence the cohort's workloads usually have against them. An outlier is not usual."""
        lessons = [evidence[position] for position in _sample(visits) if not visits[position].member.note]
        for measure, tail in self.tails.items():
            tail.learn([sum(found[measure].values()) if measure in found else 0.0 for found in lessons])

    def expire(self, time_ns: int) -> None:
        self.evicted += retire(self.members, time_ns)
        self.rarity.expire(time_ns)
        self.scores.fade()
        self.risks.fade()


def evidence_against(member: Member, census: Census) -> Evidence:
    """Weigh all that is remembered of a workload against today's cohort, and forget what has become usual."""
    found: Evidence = defaultdict(dict)
    for feature, amount in member.excesses.items():
        found[family_of(feature)][feature] = amount
    rare = member.rare
    if not rare:
        return found
    for trait in list(rare):
        # A rare binary makes a rare pair with any parent, which is not a second piece of evidence.
        if not census.is_rare(trait, member.id) or (family_of(trait) == _PAIR and child_of(trait) in rare):
            del rare[trait]
    for trait, surprise in census.surprises(rare, member.id).items():
        family = family_of(trait)
        # Ordinary work brushes past things that few others have. Returning to one that none has is another matter.
        found[family][trait] = surprise if family == _SIGNAL else surprise**2 * rare[trait].uses ** 0.5
    for amounts in found.values():
        if len(amounts) > MAX_RARE_A_FAMILY:
            for trait in sorted(amounts, key=amounts.__getitem__)[:-MAX_RARE_A_FAMILY]:
                del amounts[trait], rare[trait]
    return found


def _sample(visits: Sequence[Visit]) -> list[int]:
    """The positions of those that teach: a different few at each end, and the same whatever the runner."""
    willing = [
        position
        for position, visit in enumerate(visits)
        if visit.member.windows_taught < MAX_WINDOWS_TAUGHT and visit.may_teach
    ]
    if len(willing) <= MAX_LESSONS:
        return willing
    salt = visits[0].window.end_ns // WINDOW_NS * 0x9E3779B1 % 2**32
    return nsmallest(MAX_LESSONS, willing, key=lambda position: visits[position].member.id ^ salt)
