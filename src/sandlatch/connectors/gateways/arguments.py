"""Recovers values that an instrumentation encoded twice, wrote as a Python repr, cut short or wrapped."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import msgspec
from pydantic_core import from_json

from sandlatch.connectors.gateways.values import Json, as_text
from sandlatch.schemas.loose_json import without_lone_surrogates

_MAX_LAYERS = 6
_STRING = re.compile(r"""'(?:[^'\\]++|\\.?)*+'?|"(?:[^"\\]++|\\.?)*+"?""")
_MAX_REPR_CHARS = 2**20
_MAX_SKELETON_CHARS = 1024
"""Of a repr with a digit for each string. It must be short, since Python's parser is slow for each value."""
_OBJECT = r"<[^<>]{1,256}>"
_STRING_OR_OBJECT = re.compile(f"({_STRING.pattern})|{_OBJECT}")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_ENCODED = re.compile(r"""\s*+(?:\{\})?(\[?\s*+\{\s*+["']|")""")
_CUT_JSON = re.compile(r"""\s*+(?:\[?\s*+\{\s*+"|"\{)""")
_REPR_ENDINGS = ("", "'", '"', "':None", "None")
_CUT_MARKER = re.compile(r"\.\.\.|…|[<\[(]?(?:truncated|TRUNCATED)")
_UNPARSABLE = (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError)
_WRAPPER_KEYS = ("arguments", "args", "kwargs", "input", "inputs", "params", "tool_input")
_REQUEST_KEYS = frozenset({"name", "tool_name", "method", "jsonrpc", "id", "_meta", "meta"})


def recover_arguments(arguments: object) -> object:
    """A tool's arguments as the tool got them, as far as they can be told. Anything else stays as it is."""
    for _ in range(_MAX_LAYERS):
        inner = _unwrapped(arguments) if isinstance(arguments, dict) else decoded(arguments)
        if inner is arguments:
            break
        arguments = inner
    return arguments


def decoded(value: object) -> Any:
    """The object, list of objects or string in JSON or a repr, which may be cut short. Anything else stays as it is."""
    if not isinstance(value, str) or not (start := _ENCODED.match(value)):
        return value
    text = without_lone_surrogates(value[start.start(1) :])  # a stream's first, empty `{}` may stand before it
    for parse in (_from_json, _from_repr):
        with suppress(*_UNPARSABLE):
            return msgspec.json.decode(as_text([parse(text)]) or "")[0]  # through JSON again, to lose a set or a NaN
    return value


def _from_json(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or not _CUT_JSON.match(text):  # what follows the value would be lost
            raise
        text = text[: error.pos] if _CUT_MARKER.match(text, error.pos) else text
        if "\n" in text:
            text = _STRING.sub(lambda string: string[0].replace("\n", "\\n"), text, count=1024)
        return from_json(text, allow_partial="trailing-strings")


def _from_repr(text: str) -> object:
    is_possible = len(text) <= _MAX_REPR_CHARS and text[0] != '"'
    if is_possible and len(skeleton := _STRING.sub("0", text, count=1024)) <= _MAX_SKELETON_CHARS:
        if "<" in skeleton:
            text = _STRING_OR_OBJECT.sub(lambda part: part[1] or repr(part[0]), text)
        unclosed = ""
        for bracket in re.findall(r"[\[\]{}()]", skeleton):
            unclosed = _CLOSERS[bracket] + unclosed if bracket in _CLOSERS else unclosed[1:]
        for ending in _REPR_ENDINGS if unclosed else ("",):
            with suppress(SyntaxError):
                tree = ast.parse(text + ending + unclosed, mode="eval").body
                if isinstance(tree, ast.Dict | ast.List):
                    return _value_of(tree)
    raise ValueError("not a repr")


def _value_of(node: ast.expr) -> object:
    """Nothing is run. What is no literal, such as `PosixPath('/work')`, is kept as its text."""
    if isinstance(node, ast.Dict):
        return {str(key and _value_of(key)): _value_of(each) for key, each in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_value_of(each) for each in node.elts]
    with suppress(ValueError):
        if isinstance(value := ast.literal_eval(node), str | int | float | None):
            return value
    return ast.unparse(node)


def _unwrapped(arguments: Json) -> object:
    if arguments.keys().isdisjoint(_WRAPPER_KEYS):
        return arguments
    if "input_str" in arguments and "kwargs" in arguments:  # LangChain's callback, as OpenLLMetry records it
        return arguments.get("inputs") or arguments["input_str"]
    if len(arguments) == 2 and isinstance(args := arguments.get("args"), list):
        kwargs = arguments.get("kwargs")
        return _called_with(args, kwargs) if isinstance(kwargs, dict) else arguments
    for key in _WRAPPER_KEYS:
        if key in arguments and arguments.keys() - _REQUEST_KEYS == {key}:
            is_request = len(arguments) == 1 or key == "arguments" or arguments.get("method") == "tools/call"
            if is_request and isinstance(inner := decoded(arguments[key]), dict):
                return inner
    return arguments


def _called_with(args: list[Any], kwargs: Json) -> object:
    """The arguments of a decorated function. Positional ones have lost their names, so the first text is `input`."""
    if not args:
        return kwargs
    if len(args) == 1 and not kwargs:
        return args[0]
    texts = (each for each in args if isinstance(each, str) and not re.fullmatch(_OBJECT, each))  # not a method's self
    named = {key: value for each in args if isinstance(each, dict) for key, value in each.items()}
    return {"input": next(texts, None), "positional": args} | named | kwargs
