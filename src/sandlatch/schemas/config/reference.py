"""The table of every configuration key, generated from the models.

Write it again with `python -m sandlatch.schemas.config.reference docs/reference/configuration.md`.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ByteSize, HttpUrl
from pydantic.fields import FieldInfo

from sandlatch.schemas.config import Config
from sandlatch.schemas.config.secret import Secret
from sandlatch.schemas.config.sources import BaseSource
from sandlatch.schemas.times import DAY, HOUR, MILLISECOND, MINUTE, SECOND
from sandlatch.schemas.typed import DestinationPattern, DurationNs, RetentionNs, TimeNs, Typed

_MARKER = "<!-- generated from here on -->\n"
_HEADER = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n"
_PARSED = {DurationNs: "duration", RetentionNs: "duration", TimeNs: "time", DestinationPattern: "destination"}
_PLAIN = {
    bool: "true or false",
    int: "number",
    float: "number",
    str: "text",
    Path: "path",
    HttpUrl: "URL",
    ByteSize: "size",
    Secret: "secret",
}
_UNITS = {
    "duration": {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": MILLISECOND},
    "size": {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1},
}


def models_in(annotation: Any) -> list[type[Typed]]:
    """The models that an annotation mentions, whatever lists, maps and unions are around them."""
    if isinstance(annotation, type) and issubclass(annotation, Typed):
        return [annotation]
    return [model for argument in get_args(annotation) for model in models_in(argument)]


def _value(annotation: Any) -> str:
    """What a user types for this annotation, in words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        parsed = (name for alias, name in _PARSED.items() if get_args(alias)[1] in arguments)
        return next(parsed, None) or _value(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (tuple, dict):
        return f"list of {_value(arguments[0])}" if origin is tuple else f"map of {_value(arguments[1])}"
    if origin:
        return " or ".join(dict.fromkeys(_value(each) for each in arguments if each is not NoneType))
    if issubclass(annotation, Enum):
        return ", ".join(f"`{choice.value}`" for choice in annotation)
    return _PLAIN.get(annotation, "keys" if issubclass(annotation, Typed) else annotation.__name__.lower())


def _as_typed(setting: Any, value: str) -> str:
    """A default or a bound, as it would be written in the file."""
    if isinstance(setting, tuple):
        return ", ".join(_as_typed(each, value) for each in setting)
    if setting in (None, {}) or isinstance(setting, Typed):
        return ""
    if setting and value in _UNITS:
        return next(f"`{setting // size}{unit}`" for unit, size in _UNITS[value].items() if setting % size == 0)
    return f"`{str(setting).lower() if isinstance(setting, bool) else setting}`"


def _meaning(model: type[Typed], name: str) -> str:
    text = " ".join(model.descriptions().get(name, "").split()).replace("|", "\\|")
    return re.sub(r"\bdocs/([\w/-]+\.md)", r"[\1](../\1)", text)


def _row(key: str, field: FieldInfo, meaning: str) -> str:
    value = _value(field.rebuild_annotation())
    default = "required" if field.is_required() else _as_typed(field.get_default(call_default_factory=True), value)
    bounds = [
        f", {words} {_as_typed(getattr(constraint, name), value)}"
        for name, words in (("ge", "at least"), ("le", "at most"))
        for constraint in field.metadata
        if getattr(constraint, name, None)
    ]
    return f"| `{key}` | {value}{''.join(bounds)} | {default} | {meaning} |\n"


def _rows(model: type[Typed], prefix: str = "", skip: Iterable[str] = ()) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name in skip:
            continue
        key = prefix + (field.alias or name)
        yield _row(key, field, _meaning(model, name))
        is_a_section = name in Config.model_fields and field.annotation == Config.model_fields[name].annotation
        for inner in models_in(field.annotation):
            if inner is not Secret and not is_a_section:
                yield from _rows(inner, key + _step(field))


def _step(field: FieldInfo) -> str:
    """What stands between a key and those below it."""
    steps: dict[Any, str] = {tuple: "[].", dict: ".NAME."}
    return steps.get(get_origin(field.annotation), ".")


def _section(name: str, field: FieldInfo) -> Iterator[str]:
    yield f"\n## {name}\n\n{_meaning(Config, name)}\n"
    models = models_in(field.annotation)
    if name != "sources":
        yield from (f"\n{_HEADER}{''.join(_rows(model, name + _step(field)))}" for model in models)
        return
    yield f"\n{_HEADER}{''.join(_rows(BaseSource, 'sources[].'))}"
    for model in models:
        kind = model.model_fields["type"]
        yield f"\n### Source type {_value(kind.annotation)}\n\n{_meaning(model, 'type')}\n"
        yield f"\n{_HEADER}{''.join(_rows(model, skip=BaseSource.model_fields))}"


def regenerated(page: str) -> str:
    """The page, with today's keys after its marker."""
    sections = (text for name, field in Config.model_fields.items() for text in _section(name, field))
    return page[: page.index(_MARKER)] + _MARKER + "".join(sections)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(regenerated(path.read_text("utf-8")), "utf-8")
