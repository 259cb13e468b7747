"""What one workload has used, against its cohort's budgets."""

from collections.abc import Iterable

from sandlatch.detections.capped import remember
from sandlatch.detections.detectors.base import Detector
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.schemas.config.detection import Budgets
from sandlatch.schemas.event import Kind
from sandlatch.schemas.findings import Action, Basis, Hit, Response, Signature
from sandlatch.schemas.objects import Severity, Shape
from sandlatch.schemas.times import MINUTE

OVER_BUDGET = Signature(
    id="over-budget",
    title="A budget was exceeded",
    description="The workload used more egress bytes, tool calls, tokens or processes than its cohort allows.",
    severity=Severity.MEDIUM,
    basis=Basis.RULE,
    techniques=("AML.T0034", "T1496"),
    sensors=("send|flow|tool_call|model_call|exec",),
    action=Action.PAUSE,
)

REMIND_NS = MINUTE
_MAX_COUNTERS = 32
_MOST = 2**62  # state holds 64-bit integers
_BUDGET_OF = {
    Kind.SEND: "egress_bytes",
    Kind.FLOW: "egress_bytes",
    Kind.TOOL_CALL: "tool_calls",
    Kind.MODEL_CALL: "tokens",
    Kind.EXEC: "processes",
    Kind.FORK: "processes",
}


class BudgetUsage(Shape):
    totals: dict[str, int] = {}
    """By budget and sensor. Two sensors may see the same thing, so their totals are never added together."""
    reported_ns: dict[str, int] = {}


class OverBudget(Detector[BudgetUsage]):
    name = "over_budget"
    state = BudgetUsage
    kinds = frozenset(_BUDGET_OF)
    signatures = (OVER_BUDGET,)

    def is_configured(self) -> bool:
        return any(cohort.budgets != Budgets() for cohort in self.config.cohorts.values())

    def observe(self, state: BudgetUsage, enriched: EnrichedEvent) -> Iterable[Hit]:
        budget = _BUDGET_OF[enriched.event.unmapped.kind]
        limit = getattr(self.config.cohort(enriched.scope.cohort).budgets, budget)
        if limit is None or (counted := count_usage(state, enriched)) is None:
            return ()
        _, total = counted
        if total <= limit or enriched.clock_ns - state.reported_ns.get(budget, -REMIND_NS) < REMIND_NS:
            return ()
        state.reported_ns[budget] = enriched.clock_ns
        action = Action.BLOCK_EGRESS if budget == "egress_bytes" else Action.PAUSE
        summary = f"The workload has used {total:,} {budget.replace('_', ' ')}, and its budget is {limit:,}"
        return [Hit(OVER_BUDGET, budget, summary, responses=[Response(action)])]


def count_usage(state: BudgetUsage, enriched: EnrichedEvent) -> tuple[str, int] | None:
    """Add what an event used. Returns its budget and the new total, or None if it used none."""
    detail = enriched.event.unmapped
    budget = _BUDGET_OF.get(detail.kind)
    if budget is None or (amount := _amount(enriched)) <= 0:
        return None
    counter = f"{budget}/{enriched.event.metadata.product.name[:64]}/{detail.tool is not None and detail.tool.ran}"
    total = min(state.totals.get(counter, 0) + amount, _MOST)
    remember(state.totals, counter, total, _MAX_COUNTERS)
    return budget, total


def _amount(enriched: EnrichedEvent) -> int:
    event = enriched.event
    detail = event.unmapped
    if detail.kind is Kind.TOOL_CALL:
        return 1
    if detail.kind is Kind.MODEL_CALL:
        return (event.message_context.total_tokens if event.message_context else None) or 0
    if detail.kind in (Kind.EXEC, Kind.FORK):  # an exec after a fork is the same process
        return enriched.origin is not None and enriched.origin.start_ns == enriched.time_ns
    # What is inside a tunnel is self-reported, and its outer flow has counted it.
    leaves = (
        enriched.remote is not None
        and not enriched.remote.is_local
        and not enriched.failed
        and not detail.ids.self_reported
    )
    return (detail.sent or 0) if leaves else 0
