"""Which scores become findings."""

from collections.abc import Iterable, Iterator

from sandlatch.detections.models.baseline import Baseline, Score
from sandlatch.detections.models.signatures import HIGH_RISK, UNUSUAL
from sandlatch.detections.models.window import Window
from sandlatch.schemas.config.models import ModelsConfig
from sandlatch.schemas.findings import Hit, Signature
from sandlatch.schemas.objects import RelatedEvent

CONTEXT_FLOOR = 6
ALERT_FLOOR = 14
"""The thresholds never go below these, or a cohort in which nothing is wrong would still spend its budgets."""
_GROWTH = 1.0
"""A workload is reported again once its risk has grown by this much."""
_FEATURES_NAMED, _FEATURES_IN_SUMMARY = 12, 3


def verdicts(baseline: Baseline, scores: Iterable[Score], config: ModelsConfig) -> Iterator[tuple[Window, Hit]]:
    unusual = baseline.scores.threshold(config.context_budget, CONTEXT_FLOOR)
    high = baseline.risks.threshold(config.alert_budget, ALERT_FLOOR)
    for score in scores:
        window, member, _ = score.visit
        if not window.under_alert:
            member.score_peak = baseline.scores.lift(member.score_peak, score.anomaly, unusual)
            member.risk_peak = baseline.risks.lift(member.risk_peak, score.risk, high)
        is_news = score.risk >= member.reported + _GROWTH
        if is_news and score.anomaly >= unusual:
            member.reported = score.risk
            yield window, _hit(UNUSUAL, score, "score", score.anomaly, unusual)
        # A workload that a rule has alerted on has an incident already.
        if score.risk >= high and not window.under_alert and (is_news or not member.is_alerted):
            member.reported = score.risk
            yield window, _hit(HIGH_RISK, score, "risk", score.risk, high)


def _hit(signature: Signature, score: Score, name: str, value: float, threshold: int) -> Hit:
    ranked = sorted(score.features, key=lambda feature: (-score.features[feature], feature))
    named = [feature for feature in ranked if signature is HIGH_RISK or not feature.startswith("signal ")]
    del named[_FEATURES_NAMED:]
    features = {name: value, "threshold": threshold} | {feature: score.features[feature] for feature in named}
    uids = dict.fromkeys(score.visit.member.rare.get(feature) for feature in named)
    return Hit(
        signature,
        "workload",
        f"{name} {value:.1f} against the cohort's threshold of {threshold}: {', '.join(named[:_FEATURES_IN_SUMMARY])}",
        earlier=[RelatedEvent(uid) for uid in uids if uid] or [RelatedEvent(score.visit.window.first_uid)],
        features={feature: round(float(points), 2) for feature, points in features.items()},
    )
