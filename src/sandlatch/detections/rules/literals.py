"""The literals without which a rule cannot match. They only ever rule a match out, so leaving one out is safe."""

import warnings
from collections.abc import Iterable
from itertools import groupby, product
from math import prod
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from sandlatch.detections.rules.compiled import Clause, Expr, Needs, Op

_MAX_WAYS = 24
_NOTHING: Needs = [[]]


def needs_of(expr: Expr) -> Needs:
    match expr.op:
        case Op.AND:
            return _all_of([needs_of(arg) for arg in expr.args])
        case Op.OR:
            return _any_of(needs_of(arg) for arg in expr.args)
        case Op.TEXT:
            return [[[(expr.field, value.lower()) for value in expr.values]]]
        case Op.GLOB | Op.REGEX:
            return _any_of(_pattern_needs(expr.field, pattern) for pattern in expr.values)
    return _NOTHING


def strength(clause: Clause) -> tuple[int, int]:
    """Long literals are rare, and a few are rarer than many."""
    return min(8, *(len(literal) for _, literal in clause)), -len(clause)


def _any_of(choices: Iterable[Needs]) -> Needs:
    ways = [way for needs in choices for way in needs]
    if not all(ways):
        return _NOTHING
    return _as_one_way(ways) if len(ways) > _MAX_WAYS or all(len(way) == 1 for way in ways) else ways


def _all_of(parts: list[Needs]) -> Needs:
    while prod(map(len, parts)) > _MAX_WAYS:
        parts.sort(key=len)
        parts[-1] = _as_one_way(parts[-1])
    return [[clause for way in ways for clause in way] for ways in product(*parts)]


def _as_one_way(ways: Needs) -> Needs:
    return [[[need for way in ways for need in max(way, key=strength)]]] if all(ways) else _NOTHING


def _pattern_needs(field: str, pattern: str) -> Needs:
    """RE2 does not show its parse, so Python's stands in. `[[:alpha:]]` is the one form that both take, differently."""
    if "[:" in pattern:
        return _NOTHING
    try:
        with warnings.catch_warnings(action="ignore"):
            return _sequence_needs(field, _parser.parse(pattern))
    except _parser.error:
        return _NOTHING


def _sequence_needs(field: str, items: Iterable[tuple[Any, Any]]) -> Needs:
    parts: list[Needs] = []
    for op, run in groupby(items, lambda item: item[0]):
        values = [value for _, value in run]
        if op is _parser.LITERAL:
            parts.append([[[(field, "".join(map(chr, values)).lower())]]])
        elif op is _parser.SUBPATTERN:
            parts += (_sequence_needs(field, group[-1]) for group in values)
        elif op is _parser.BRANCH:
            parts += (_any_of(_sequence_needs(field, branch) for branch in branches) for _, branches in values)
        elif op in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
            parts += (_sequence_needs(field, body) for least, _, body in values if least)
    return _all_of(parts)
