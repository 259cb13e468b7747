"""Sigma correlations over event time.

A condition that more events cannot undo (a count passed, a sequence completed) is judged on a sliding window as each
observation arrives, and the window starts again once it holds. Any other (fewer than, an average, `a and not b`) is
judged on a window that opens with its first observation, when that window's time is up.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from sandlatch.detections.rules.compiled import Correlation, Expr, Op
from sandlatch.detections.rules.predicates import COMPARE
from sandlatch.schemas.findings import Hit, Response
from sandlatch.schemas.objects import RelatedEvent, Shape
from sandlatch.schemas.times import END_OF_TIME, MILLISECOND, SECOND

SHARED_SCOPES = ("session", "task", "trace", "cohort", "tenant")
"""Those that can span workloads."""
SCOPE_FIELDS = ("workload", "span", *SHARED_SCOPES)

MAX_ENTRIES = 5_000
"""In one window."""
MAX_GROUPS = 1_024
"""For one correlation in one state, which together hold at most four full windows."""
_MAX_RELATED = 16
_AVERAGES = ("value_avg", "value_median", "value_percentile")
_time_of = attrgetter("time_ns")


class Observation(Shape):
    """A rule matched. This is all that correlations need to know of it."""

    rule: str
    time_ns: int
    event_uid: str
    values: dict[str, str]
    """The scope, and the fields that some correlation groups by or counts."""
    responses: dict[str, Sequence[Response]] = {}
    """For each correlation that this could complete, what to do if it does."""
    earlier: Sequence[RelatedEvent] = ()


class _Entry(Shape, array_like=True):
    time_ns: int
    rule: str
    value: str
    events: Sequence[RelatedEvent]


class _Window(Shape):
    entries: list[_Entry]
    latest: Observation


class CorrelationState(Shape):
    windows: dict[str, dict[str, _Window]] = {}
    """By correlation and group, with the group that was longest idle first."""
    sizes: dict[str, int] = {}
    """How many entries each correlation has."""
    due_ns: int = END_OF_TIME
    """Nothing expires until after this time."""
    evicted: int = 0


def is_shared(correlation: Correlation) -> bool:
    return "workload" not in correlation.group_by and not set(correlation.group_by).isdisjoint(SHARED_SCOPES)


class Correlator:
    def __init__(self, correlations: Sequence[Correlation]) -> None:
        self._by_id = {correlation.id: correlation for correlation in correlations}
        self._eager = {correlation.id for correlation in correlations if _cannot_be_undone(correlation)}
        self.fed_by: dict[str, list[Correlation]] = defaultdict(list)
        for correlation in correlations:
            for rule in dict.fromkeys(correlation.rules):
                self.fed_by[rule].append(correlation)

    def observe(self, state: CorrelationState, observation: Observation) -> Iterator[Hit]:
        for correlation in self.fed_by.get(observation.rule, ()):
            group = _group(correlation, observation)
            value = _value(correlation, observation)
            if group is None or value is None:
                continue
            window = _add(state, correlation, group, observation, value)
            if correlation.id in self._eager and _holds(correlation, window.entries):
                _drop(state, correlation.id, group)
                yield from self._fire(state, correlation, window, observation.time_ns)

    def expire(self, state: CorrelationState, now_ns: int) -> Iterator[Hit]:
        """Close each window whose time is up, those of inner correlations first."""
        if now_ns <= state.due_ns:
            return
        for retired in state.windows.keys() - self._by_id.keys():
            del state.windows[retired], state.sizes[retired]
        state.due_ns = END_OF_TIME
        for correlation in self._by_id.values():
            eager = correlation.id in self._eager
            for group, window in list(state.windows.get(correlation.id, {}).items()):
                end_ns = min(window.entries[-1 if eager else 0].time_ns + correlation.timespan_ns, END_OF_TIME - 1)
                if end_ns >= now_ns:
                    state.due_ns = min(state.due_ns, end_ns)
                    continue
                _drop(state, correlation.id, group)
                if not eager and _holds(correlation, window.entries):
                    yield from self._fire(state, correlation, window, end_ns)

    def _fire(self, state: CorrelationState, correlation: Correlation, window: _Window, time_ns: int) -> Iterator[Hit]:
        latest = window.latest
        related = list({event.uid: event for entry in window.entries for event in entry.events}.values())
        related = related if len(related) <= _MAX_RELATED else [related[0], *related[1 - _MAX_RELATED :]]
        fields = (correlation.field_of(name, latest.rule) for name in correlation.group_by)
        subject = " ".join(latest.values.get(field, "-") for field in fields if field != "workload") or "workload"
        measured = "" if correlation.kind.startswith("temporal") else f"{_measure(correlation, window.entries):g} "
        what = f"{correlation.kind.replace('_', ' ')} {measured}within {correlation.timespan_ns // SECOND} s"
        summary = f"{correlation.signature.title}: {what}, for {subject}"
        yield Hit(correlation.signature, subject, summary, None, latest.responses.get(correlation.id, ()), related)
        aliased = {
            name: latest.values[field]
            for name in correlation.aliases
            if (field := correlation.field_of(name, latest.rule)) in latest.values
        }
        onward = replace(latest, rule=correlation.id, time_ns=time_ns, values=latest.values | aliased, earlier=related)
        yield from self.observe(state, onward)


def _group(correlation: Correlation, observation: Observation) -> str | None:
    """None if the event lacks a field to group by. With no session, task or trace, the workload stands in."""
    workload = observation.values["workload"]
    parts = [] if is_shared(correlation) else [workload]
    for name in correlation.group_by:
        field = correlation.field_of(name, observation.rule)
        value = observation.values.get(field, workload if field in SCOPE_FIELDS else None)
        if value is None:
            return None
        parts.append(value)
    return "\0".join(parts)


def _value(correlation: Correlation, observation: Observation) -> str | None:
    if not correlation.kind.startswith("value"):
        return ""
    values = [observation.values.get(correlation.field_of(name, observation.rule)) for name in correlation.value_fields]
    if None in values:
        return None
    if correlation.kind == "value_count":
        return "\0".join(map(str, values))
    try:
        return values[0] if abs(float(values[0] or "")) < 1e300 else None
    except ValueError:
        return None


def _add(state: CorrelationState, correlation: Correlation, group: str, seen: Observation, value: str) -> _Window:
    windows = state.windows.setdefault(correlation.id, {})
    window = windows.pop(group, None) or _Window([], seen)
    windows[group], window.latest = window, seen
    entries, before = window.entries, len(window.entries)
    # Only the latest of equal entries matters, but the first entry of a window that waits says when it closes.
    sliding = _cannot_be_undone(correlation)
    if (repeat := _repeated(correlation, entries, seen.rule, value)) is not None and (sliding or repeat):
        del entries[repeat]
    events = seen.earlier or [RelatedEvent(seen.event_uid, seen.time_ns // MILLISECOND)]
    insort(entries, _Entry(seen.time_ns, seen.rule, value, events), key=_time_of)
    if sliding:
        del entries[: bisect_left(entries, entries[-1].time_ns - correlation.timespan_ns, key=_time_of)]
    if len(entries) > MAX_ENTRIES:
        if correlation.kind == "value_sum":  # many small amounts still add up
            entries[2].value = str(float(entries[1].value) + float(entries[2].value))
        del entries[1]
        state.evicted += 1
    state.sizes[correlation.id] = state.sizes.get(correlation.id, 0) + len(entries) - before
    while len(windows) > MAX_GROUPS or state.sizes[correlation.id] > 4 * MAX_ENTRIES:
        state.evicted += _drop(state, correlation.id, next(iter(windows)))
    state.due_ns = min(state.due_ns, seen.time_ns + correlation.timespan_ns, END_OF_TIME - 1)
    return window


def _repeated(correlation: Correlation, entries: list[_Entry], rule: str, value: str) -> int | None:
    positions = range(len(entries) - 1, -1, -1)
    if correlation.kind == "value_count":
        return next((index for index in positions if entries[index].value == value), None)
    if correlation.kind == "temporal":
        return next((index for index in positions if entries[index].rule == rule), None)
    if correlation.kind == "temporal_ordered" and correlation.rules.count(rule) == 1:
        return next((index for index in positions[:1] if entries[index].rule == rule), None)
    return None


def _drop(state: CorrelationState, correlation: str, group: str) -> int:
    size = len(state.windows[correlation].pop(group).entries)
    state.sizes[correlation] -= size
    if not state.windows[correlation]:
        del state.windows[correlation], state.sizes[correlation]
    return size


def _cannot_be_undone(correlation: Correlation) -> bool:
    if correlation.expression is not None:
        return not _negates(correlation.expression)
    return correlation.kind not in _AVERAGES and correlation.limits.keys() <= {"gt", "gte"}


def _negates(expr: Expr) -> bool:
    return expr.op is Op.NOT or any(map(_negates, expr.args))


def _holds(correlation: Correlation, entries: list[_Entry]) -> bool:
    if correlation.expression is None:
        measure = _measure(correlation, entries)
        return all(COMPARE[name](measure, limit) for name, limit in correlation.limits.items())
    seen = {entry.rule for entry in entries}
    expected = [rule for rule in correlation.rules if rule in seen]
    in_order = correlation.kind == "temporal" or _steps_taken(expected, entries) == len(expected)
    return in_order and _satisfied(correlation.expression, seen)


def _satisfied(expr: Expr, seen: set[str]) -> bool:
    if expr.op is Op.EXISTS:
        return expr.field in seen
    results = (_satisfied(arg, seen) for arg in expr.args)
    return all(results) if expr.op is Op.AND else any(results) != (expr.op is Op.NOT)


def _steps_taken(rules: Sequence[str], entries: list[_Entry]) -> int:
    remaining = (entry.rule for entry in entries)
    return next((step for step, rule in enumerate(rules) if rule not in remaining), len(rules))


def _measure(correlation: Correlation, entries: list[_Entry]) -> float:
    match correlation.kind:
        case "event_count":
            return len(entries)
        case "value_count":
            return len({entry.value for entry in entries})
        case "temporal":
            return len({entry.rule for entry in entries})
        case "temporal_ordered":
            return _steps_taken(correlation.rules, entries)
    numbers = [float(entry.value) for entry in entries]
    if correlation.kind in ("value_sum", "value_avg"):
        return sum(numbers) / (len(numbers) if correlation.kind == "value_avg" else 1)
    numbers.sort()
    rank = (len(numbers) - 1) * correlation.percentile / 100
    below, above = numbers[math.floor(rank)], numbers[math.ceil(rank)]
    return below + (above - below) * (rank % 1)
