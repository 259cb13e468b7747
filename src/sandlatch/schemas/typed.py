"""The base and field types of everything that people type: configuration, bindings and rules."""

import ast
import difflib
import inspect
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import pydantic

from sandlatch.schemas.destinations import Destination
from sandlatch.schemas.times import MILLISECOND, format_time, parse_duration, parse_retention, parse_typed_time

T = TypeVar("T")

_CLEARER_MESSAGES = {
    "missing": "this key is required",
    **dict.fromkeys(("model_type", "dict_type"), "expected keys with values, as in `key: value`"),
}


class Typed(pydantic.BaseModel):
    """The base of models that people type. It refuses an unknown key: a misspelt one would turn a setting off."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    @cache
    def descriptions(cls) -> dict[str, str]:
        """The fields' docstrings. Pydantic can read them itself, but parses the source for that at every start."""
        bodies = (ast.parse(inspect.getsource(base)).body[0] for base in reversed(cls.mro()) if issubclass(base, Typed))
        return {
            field.target.id: inspect.cleandoc(ast.literal_eval(after.value))
            for body in bodies
            for field, after in pairwise(ast.iter_child_nodes(body))
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name) and isinstance(after, ast.Expr)
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: pydantic.GetJsonSchemaHandler) -> dict[str, Any]:
        properties = handler.resolve_ref_schema(schema := handler(core_schema))["properties"]
        for name, description in cls.descriptions().items():
            properties[cls.model_fields[name].alias or name]["description"] = description
        return schema

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if data is None:  # a YAML section whose lines are all commented out
            return {}
        if not isinstance(data, dict):
            return data
        spellings = [field.alias or name for name, field in cls.model_fields.items()]
        known = {}
        for key, value in data.items():
            name = str(key).strip().lower().replace("-", "_")
            if name not in spellings and name not in cls.model_fields:
                close = difflib.get_close_matches(name, spellings, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(spellings)}"
                raise ValueError(f"unknown key {str(key)[:60]!r}; {hint}")
            if name in known:
                raise ValueError(f"the key {name!r} is given twice")
            known[name] = value
        return {name: value for name, value in known.items() if value is not None}


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _destination(value: object) -> Destination:
    return value if isinstance(value, Destination) else Destination.parse(str(value))


_TEXT_OR_NUMBER = pydantic.WithJsonSchema({"type": ["string", "number"]})
_AS_MILLISECONDS = pydantic.PlainSerializer(lambda ns: f"{ns // MILLISECOND}ms")

Many = Annotated[tuple[T, ...], pydantic.BeforeValidator(_listed)]
"""A list, for which a single value may stand."""
AnyCase = Annotated[T, pydantic.BeforeValidator(_lower)]
TimeNs = Annotated[
    int, pydantic.PlainValidator(parse_typed_time), pydantic.PlainSerializer(format_time), _TEXT_OR_NUMBER
]
DurationNs = Annotated[int, pydantic.PlainValidator(parse_duration), _AS_MILLISECONDS, _TEXT_OR_NUMBER]
"""Typed as `30s` or a number of seconds, held as nanoseconds."""
RetentionNs = Annotated[
    int, pydantic.PlainValidator(parse_retention), _AS_MILLISECONDS, pydantic.WithJsonSchema({"type": "string"})
]
DestinationPattern = Annotated[
    Destination,
    pydantic.PlainValidator(_destination),
    pydantic.PlainSerializer(str),
    pydantic.WithJsonSchema({"type": "string"}),
]


def problems(error: pydantic.ValidationError) -> Sequence[str]:
    """Each problem as `place: what is wrong`, without the value, which may be a secret."""
    lines = []
    for problem in error.errors():
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        message = problem["msg"].removeprefix("Value error, ")
        message = _CLEARER_MESSAGES.get(problem["type"], message)
        if problem["type"] == "string_type" and isinstance(problem["input"], bool):
            message = "expected text; put it in quotes"
        lines.append(f"{place}: {message}" if place else message)
    return lines
