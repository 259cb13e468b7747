"""The arguments of a process, recovered from the one string that a sensor gives.

Tetragon puts an argument that holds a space in double quotes and escapes nothing, and Falco only joins with spaces.
So this is a best reading, which errs towards keeping a script in one piece.
"""

import re
from functools import lru_cache

from sandlatch.detections.shell.budget import MAX_WORDS
from sandlatch.detections.shell.programs import program_of, source_of

_ARGUMENT = re.compile(r"""  "(.*?)"(?=\ |\Z)  |  '((?:[^']|'"'"')*+)'(?=\ |\Z)  |  [^ ]+  """, re.DOTALL | re.VERBOSE)
_BARE = re.compile(r"[^ ]+")
_MAX_WORDS_BEFORE_CODE = 24
_SHORT_CHARS = 2048


def argv_of(cmd_line: str) -> list[str]:
    """After `sh -c`, `python -c` and their like, or after `MAX_WORDS`, the rest of the line is one argument."""
    return list((_of_short_line if len(cmd_line) <= _SHORT_CHARS else _of_long_line)(cmd_line))


def _arguments(cmd_line: str) -> list[str]:
    last_closing_quote = len(cmd_line) if cmd_line.endswith('"') else cmd_line.rfind('" ')
    argv: list[str] = []
    position = 0
    while bare := _BARE.search(cmd_line, position):
        start = bare.start()
        if len(argv) == MAX_WORDS:
            return [*argv, cmd_line[start:]]
        if 1 < len(argv) <= _MAX_WORDS_BEFORE_CODE and argv[-1].startswith("-") and _code_is_next(argv, bare[0]):
            return [*argv, *_code_and_arguments(cmd_line[start:])]
        # Looking for a closing quote that is not there, once for each word, would be quadratic.
        quoted = bare[0][0] == "'" or (bare[0][0] == '"' and start < last_closing_quote)
        match = _ARGUMENT.match(cmd_line, start) if quoted else None
        argv.append(_unquoted(match) if match else bare[0])
        position = (match or bare).end()
    return argv


_of_short_line, _of_long_line = lru_cache(1024)(_arguments), lru_cache(4)(_arguments)
"""The rules and several detectors each ask about every exec."""


def _unquoted(match: re.Match[str]) -> str:
    return match[2].replace("'\"'\"'", "'") if match.lastindex == 2 else match[match.lastindex or 0]


def _code_is_next(argv: list[str], word: str) -> bool:
    """The interpreter need not be first, as in `sudo -u app sh -c`."""
    for start, name in enumerate(argv[:-1]):
        source = source_of(program_of(name), [*argv[start:], word])
        if source is not None and source.code == word and source.index == len(argv) - start:
            return True
    return False


def _code_and_arguments(rest: str) -> list[str]:
    if rest[0] == '"' and (end := rest.rfind('"')) > 0 and not any(char in rest[end:] for char in "|;&<>\n"):
        return [rest[1:end], *rest[end + 1 :].split()]
    match = _ARGUMENT.fullmatch(rest) if rest[0] == "'" else None
    return [_unquoted(match) if match else rest]
