"""Type-checked getters for JSON. An absent value gives None or empty; a wrongly typed one is a BadRecordError."""

import re
from typing import Any

import msgspec

from sandlatch.schemas.errors import BadRecordError
from sandlatch.schemas.loose_json import without_lone_surrogates

Json = dict[str, Any]

_LARGEST = 2**63 - 1
_MAX_DIGITS = 19
_MAX_KEY_DEPTH = 12
_NOT_NUMBERS = ("nan", "-nan", "inf", "infinity", "-inf", "-infinity", "none", "null", "undefined", "unknown", "n/a")
_DECIMAL = re.compile(r"\d{1,19}((?:\.\d{1,20})?(?:[eE][+-]?\d{1,2})?)", re.ASCII)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,8}")
_sorted_json = msgspec.json.Encoder(order="sorted").encode


def first(record: Json, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        if (value := record.get(key)) is not None and value != "":
            return value
    return None


def mapping(value: object, what: str) -> Json:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadRecordError(f"{what} must be an object")
    return value


def items(value: object, what: str) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise BadRecordError(f"{what} must be a list")
    return value


def text(record: Json, *keys: str) -> str | None:
    """Get a name or an id. An integer is accepted as its digits."""
    for key in keys:
        if (value := record.get(key)) is None or value == "":
            continue
        if type(value) is not str and type(value) is not int:
            raise BadRecordError(f"{key} must be text")
        return str(value)
    return None


def number(record: Json, *keys: str) -> int | float | None:
    """Get a non-negative number, which agents and OTLP often write as text. NaN and its like mean unknown."""
    value = first(record, *keys)
    if type(value) is str and len(value) <= _MAX_DIGITS and value.isascii() and value.isdigit():
        value = int(value)
    if value is None or (type(value) is int and 0 <= value <= _LARGEST):
        return value
    if isinstance(value, str) and (match := _DECIMAL.fullmatch(value)):
        value = float(value) if match[1] else int(value)
    elif isinstance(value, str | float) and str(value).lower() in _NOT_NUMBERS:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _LARGEST:
        raise BadRecordError(f"{' or '.join(keys)} must be a number, zero or more")
    return value


def count(record: Json, *keys: str) -> int | None:
    value = number(record, *keys)
    return None if value is None else round(value)


def is_false(value: object) -> bool:
    return value is False or value in ("false", "False")


def parsed(value: object) -> Any:
    """The object or list in a JSON string. Anything else, such as text that an exporter cut short, stays as it is."""
    found = parsed_exactly(value)
    mended = parsed_exactly(without_lone_surrogates(found)) if isinstance(found, str) and "\\u" in found else found
    return found if isinstance(mended, str) else mended


def parsed_exactly(value: object) -> Any:
    """For a call's arguments, which its uid hashes. JSON with a lone surrogate stays text until it is shown."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_text(value: object) -> str | None:
    """Text as it is, and any other value as JSON with sorted keys."""
    return value if value is None or isinstance(value, str) else _sorted_json(value).decode()


def without_emails(value: str) -> str:
    return _EMAIL.sub("[e-mail]", value) if "@" in value else value


def plain(record: Json, *keys: str) -> Json:
    """Pick those of the keys whose values are scalars, for `unmapped.extra`."""
    return {
        key: without_emails(value) if isinstance(value, str) else value
        for key in keys
        if key in record and isinstance(value := record[key], str | int | float) and value != ""
    }


def unflattened(attributes: Json, prefix: str) -> Any:
    """Rebuild the list or object that keys such as `gen_ai.prompt.0.tool_calls.1.name` spell out after a prefix."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            *path, leaf = key[len(prefix) :].split(".", _MAX_KEY_DEPTH)
            node = tree
            for step in path:
                node = node.setdefault(step, {})
                if not isinstance(node, dict):
                    raise BadRecordError(f"{key[:80]} continues an attribute that has a value")
            node[leaf] = value
    return _with_lists({key: node for key, node in tree.items() if key.isdigit()} or tree)


def _with_lists(node: object) -> object:
    if not isinstance(node, dict):
        return node
    if node and all(map(str.isdigit, node)):
        return [_with_lists(node[index]) for index in sorted(node, key=lambda index: (len(index), index))]
    return {key: _with_lists(value) for key, value in node.items()}
