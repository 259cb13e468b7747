"""From pySigma's parse trees to our expressions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, product
from typing import Any

from sigma import conditions, correlations, types
from sigma.exceptions import SigmaError
from sigma.rule import SigmaDetections

from sandlatch.detections.rules.compiled import EDGE, Expr, Op, RuleError
from sandlatch.detections.rules.fields import KEYWORDS
from sandlatch.detections.rules.predicates import searcher
from sandlatch.schemas.times import SECOND

Placeholders = Mapping[str, Sequence[str]]

_ANY, _ONE = types.SpecialChars.WILDCARD_MULTI, types.SpecialChars.WILDCARD_SINGLE
_FLAGS = {"IGNORECASE": "i", "MULTILINE": "m", "DOTALL": "s"}
_CONNECTIVES: dict[type, Op] = {
    conditions.ConditionAND: Op.AND,
    conditions.ConditionOR: Op.OR,
    conditions.ConditionNOT: Op.NOT,
    correlations.CorrelationConditionAND: Op.AND,
    correlations.CorrelationConditionOR: Op.OR,
    correlations.CorrelationConditionNOT: Op.NOT,
}


def condition_of(detection: dict[str, Any], placeholders: Placeholders) -> Expr:
    try:
        trees = [condition.parsed for condition in SigmaDetections.from_dict(detection).parsed_condition]
    except (SigmaError, TypeError, AttributeError, ValueError) as error:  # pySigma trusts the types in a rule
        raise RuleError(f"detection: {error}") from None
    return _any_of(_expression(tree, placeholders) for tree in trees)


def timespan_ns(text: str) -> int:
    try:
        return correlations.SigmaCorrelationTimespan(text).seconds * SECOND
    except SigmaError:
        raise RuleError(f"correlation.timespan: write {text!r} like 30s, 15m, 1h or 7d") from None


def temporal_condition_of(text: str) -> Expr:
    try:
        return _expression(correlations.SigmaExtendedCorrelationCondition(text).parsed, {})
    except SigmaError as error:
        raise RuleError(f"correlation.condition: {error}") from None


def _expression(node: Any, placeholders: Placeholders) -> Expr:
    if op := _CONNECTIVES.get(type(node)):
        args = [_expression(arg, placeholders) for arg in node.args]
        return _any_of(args) if op is Op.OR else Expr(op, args=tuple(args))
    if isinstance(node, correlations.SigmaRuleReference):
        return Expr(Op.EXISTS, node.reference)
    if isinstance(node, conditions.ConditionFieldEqualsValueExpression):
        return _test(node.field, node.value, placeholders)
    if isinstance(node, conditions.ConditionValueExpression):
        return _test(KEYWORDS, node.value, placeholders)
    raise RuleError("detection: a selection is empty")


def _any_of(args: Iterable[Expr]) -> Expr:
    """Neighbouring tests of one field become one test with several values."""
    flat = [each for arg in args for each in (arg.args if arg.op is Op.OR else (arg,))]
    merged: list[Expr] = []
    for (op, field, cased), run in groupby(flat, lambda arg: (arg.op, arg.field, arg.cased)):
        if op in (Op.TEXT, Op.GLOB, Op.CIDR):
            merged.append(Expr(op, field, tuple(value for arg in run for value in arg.values), cased=cased))
        else:
            merged += run
    return merged[0] if len(merged) == 1 else Expr(Op.OR, args=tuple(merged))


def _test(field: str, value: types.SigmaType, placeholders: Placeholders) -> Expr:
    match value:
        case types.SigmaExpansion():
            return _any_of(_test(field, each, placeholders) for each in value.values)
        case types.SigmaString():
            cased = isinstance(value, types.SigmaCasedString)
            tests = (_wildcards(field, parts, cased) for parts in _expanded(value.s, placeholders))
            return _any_of(sorted(tests, key=lambda test: test.op))
        case types.SigmaRegularExpression():
            return _regex(field, value)
        case types.SigmaTimestampPart():
            return _comparison(field, "eq", value)
        case types.SigmaCompareExpression():
            return _comparison(field, value.op.name.lower(), value.number)
        case types.SigmaNumber() | types.SigmaBool():
            return _wildcards(field, [str(value)], cased=False)
        case types.SigmaCIDRExpression():
            return Expr(Op.CIDR, field, (str(value.network),))
        case types.SigmaFieldReference():
            edges = ("" if value.ends_with else EDGE, "" if value.starts_with else EDGE)
            return Expr(Op.REFERENCE, field, (value.field, *edges))
        case types.SigmaExists() | types.SigmaNull():
            exists = Expr(Op.EXISTS, field)
            return exists if isinstance(value, types.SigmaExists) and value.exists else Expr(Op.NOT, args=(exists,))
    raise RuleError(f"{field}: cannot evaluate a {type(value).__name__}")


def _expanded(parts: Sequence[Any], placeholders: Placeholders) -> list[list[Any]]:
    choices = []
    for part in parts:
        if not isinstance(part, types.Placeholder):
            choices.append([[part]])
        elif placeholders.get(part.name):
            choices.append([types.SigmaString(value).s for value in placeholders[part.name]])
        else:
            raise RuleError(f"%{part.name}% has no values; give them under rules.placeholders in the configuration")
    return [[part for choice in combination for part in choice] for combination in product(*choices)]


def _wildcards(field: str, parts: list[Any], cased: bool) -> Expr:
    parts = [part.replace(EDGE, " ") if isinstance(part, str) else part for part in parts]
    parts = [_ANY, *parts, _ANY] if field == KEYWORDS else parts
    parts = [EDGE, *(part.lower() if isinstance(part, str) and not cased else part for part in parts), EDGE]
    while parts[1] is _ANY:
        parts[:2] = [""]
    while len(parts) > 1 and parts[-2] is _ANY:
        parts[-2:] = [""]
    if all(isinstance(part, str) for part in parts):
        return Expr(Op.TEXT, field, ("".join(parts),), cased=cased)
    pattern = "".join(r"[^\x00]*" if part is _ANY else r"[^\x00]" if part is _ONE else _escaped(part) for part in parts)
    return Expr(Op.GLOB, field, (pattern,), cased=cased)


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", text).replace(EDGE, r"\x00")


def _regex(field: str, value: types.SigmaRegularExpression) -> Expr:
    if value.regexp.contains_placeholder():
        raise RuleError(f"{field}: placeholders cannot be expanded in a regular expression")
    flags = "".join(sorted(_FLAGS[flag.name] for flag in value.flags))
    pattern = f"(?{flags}){value.regexp}" if flags else str(value.regexp)
    searcher(pattern)
    return Expr(Op.REGEX, field, (pattern,))


def _comparison(field: str, operator: str, number: types.SigmaNumber) -> Expr:
    part = number.timestamp_part.name.lower() if isinstance(number, types.SigmaTimestampPart) else ""
    return Expr(Op.COMPARE, field, (operator, str(number.number), part))
