"""Quotes, escapes and variables within one word."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Word(NamedTuple):
    text: str
    substitutions: tuple[str, ...] = ()
    """The source of each `$(...)`, `<(...)`, `>(...)` or pair of backticks in it, delimiters included."""


_ESCAPE = re.compile(r"\\(?:\n|(.))", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U0000[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL)
_C_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}

FILLER = re.compile(r"(?<=\w)(?:\$\{\w+\}|\$[@*]|\$\(\))+(?=[A-Za-z])")
"""An expansion in the middle of a command's name, as in `cu${unset}rl`, is there to expand to nothing."""

FIELD_BREAK = "\0"
"""Stands where an unquoted expansion splits a word. No argument can hold it."""


def unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def unescape_quoted(text: str) -> str:
    return _ESCAPE_IN_QUOTES.sub(r"\1", text) if "\\" in text else text


def unescape_c(text: str) -> str:
    """The escapes of `$'...'`, `printf` and `echo -e`."""
    return _C_ESCAPE.sub(_c_character, text)


def _c_character(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] in "01234567":
        return chr(int(escape, 8) & 0xFF)
    if len(escape) > 1:
        return chr(int(escape[1:], 16)).encode(errors="replace").decode()
    return _C_LETTERS.get(escape, match[0])


def expand(source: str, variables: Mapping[str, Word], quoted: bool) -> Word:
    """`$name` or `${name}`, if the text has set it."""
    value = variables.get(source.strip("${}"))
    if value is None:
        return Word(source)
    return value if quoted or value.substitutions else Word(value.text.replace(" ", FIELD_BREAK))


def joined(parts: list[Word]) -> Word:
    if len(parts) == 1:
        return parts[0]
    return Word("".join(part.text for part in parts), tuple(each for part in parts for each in part.substitutions))
