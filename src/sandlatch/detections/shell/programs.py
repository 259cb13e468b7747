"""What some programs do with their arguments: run another command, or run code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "csh", "tcsh", "fish", "rbash"})


class _Wrapper(NamedTuple):
    valued: str = ""
    """Its options that take the next word."""
    operands: int = 0
    """How many words come before the command."""


_WRAPPERS = {
    "sudo": _Wrapper("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir --prompt"),
    "doas": _Wrapper("-u -C"),
    "pkexec": _Wrapper("--user"),
    "runuser": _Wrapper("-u -g -G --user --group"),
    "gosu": _Wrapper(operands=1),
    "setpriv": _Wrapper("--reuid --regid --ruid --rgid --euid --egid --groups --inh-caps --bounding-set --pdeathsig"),
    "env": _Wrapper("-u -C --unset --chdir"),
    "exec": _Wrapper("-a"),
    "time": _Wrapper("-f -o --format --output"),
    "timeout": _Wrapper("-k -s --kill-after --signal", 1),
    "nice": _Wrapper("-n --adjustment"),
    "ionice": _Wrapper("-c -n --class --classdata"),
    "stdbuf": _Wrapper("-i -o -e"),
    "xargs": _Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
    "strace": _Wrapper("-e -o -p -s -u -E -P"),
    "nsenter": _Wrapper("-t -S -G --target"),
    "unshare": _Wrapper("-S -G -R -w"),
    "flock": _Wrapper("-w -E --timeout", 1),
    "watch": _Wrapper("-n --interval"),
    "systemd-run": _Wrapper("-u -p -E --unit --property"),
    "sshpass": _Wrapper("-p -f -d -P"),
    "proxychains": _Wrapper("-f"),
    "proxychains4": _Wrapper("-f"),
    **dict.fromkeys(("chroot", "taskset", "chrt"), _Wrapper(operands=1)),
    **dict.fromkeys(("nohup", "setsid", "command", "builtin", "busybox", "toybox", "torsocks", "coproc"), _Wrapper()),
}
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_TAKE_A_SCRIPT = frozenset({"su", "runuser", "script", "flock", "sg"})


class _Interpreter(NamedTuple):
    inline: re.Pattern[str]
    """The option that gives it code. A group captures code that is attached to the option."""
    valued: str = ""


def _option(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.DOTALL)


_SHELL = _Interpreter(_option(r"-(?=[a-z]*c)[a-z]{1,12}()"), "-o +o -O +O -eo -euo -euxo --rcfile --init-file")
_NODE = _Interpreter(_option(r"(?:-e|-p|-pe|--eval|--print)(?:=|$)(.*)"), "-r --require --import")
_VERSION = "0123456789."
_INTERPRETERS = {
    **dict.fromkeys(SHELLS, _SHELL),
    **dict.fromkeys(("python", "pypy"), _Interpreter(_option(r"-[BEIOSbdiqsu]*c(.*)"), "-W -X")),
    **dict.fromkeys(("node", "nodejs", "bun"), _NODE),
    "perl": _Interpreter(_option(r"-[0-9alnpstwW]*[eE](.*)"), "-I"),
    "ruby": _Interpreter(_option(r"-[alnpw]*e(.*)"), "-I -r"),
    "php": _Interpreter(_option(r"-r(.*)"), "-d -c"),
    "lua": _Interpreter(_option(r"-e(.*)"), "-l"),
    "pwsh": _Interpreter(_option(r"(?i)-c(?:ommand)?()")),
}
_STANDARD_INPUT = frozenset({"-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"})


@dataclass(frozen=True, slots=True)
class Source:
    """Where an interpreter's program is. With neither field set, it is on standard input."""

    code: str | None = None
    index: int | None = None
    """The argument that holds the code or names its file."""


def program_of(name: str) -> str:
    return name.rpartition("/")[2]


def family_of(program: str) -> str:
    """`python` for `python3.12`."""
    return program.rstrip(_VERSION)


def is_interpreter(program: str) -> bool:
    return program.rstrip(_VERSION) in _INTERPRETERS


def runs_shell_code(program: str) -> bool:
    return program in SHELLS or not is_interpreter(program)


def wrapped(program: str, argv: Sequence[str]) -> list[slice]:
    """Where in `argv` the commands are that this program runs."""
    if program == "find":
        return _find_actions(argv)
    wrapper = _WRAPPERS.get(program)
    if wrapper is None or (program == "command" and argv[1:2] in (["-v"], ["-V"])):
        return []
    valued = wrapper.valued.split()
    index = 1
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] in valued else 1
    index += wrapper.operands
    return [slice(index, None)] if index < len(argv) else []


def _find_actions(argv: Sequence[str]) -> list[slice]:
    actions, start = [], None
    for index, word in enumerate([*argv, ";"]):
        if start is None and word in _FIND_ACTIONS:
            start = index + 1
        elif start is not None and word in (";", "+"):
            actions.append(slice(start, index))
            start = None
    return actions


def source_of(program: str, argv: Sequence[str]) -> Source | None:
    """None for a program that runs no code of the caller's."""
    if interpreter := _INTERPRETERS.get(family_of(program)):
        return _interpreter_source(interpreter, argv)
    if len(argv) < 2:
        return Source() if program == "su" else None
    if program == "eval":
        return Source(" ".join(argv[1:]), 1)
    if program == "trap" or (program == "watch" and " " in argv[-1]):
        index = 1 if program == "trap" else len(argv) - 1
        return Source(argv[index], index)
    if program in ("source", "."):
        return Source() if argv[1] in _STANDARD_INPUT else Source(index=1)
    if program == "env" and argv[1] in ("-S", "--split-string"):
        return Source(" ".join(argv[2:]))
    return _script_option(argv) if program in _TAKE_A_SCRIPT else None


def _script_option(argv: Sequence[str]) -> Source | None:
    for index, word in enumerate(argv):
        if word.startswith("--command="):
            return Source(word.partition("=")[2], index)
        if index + 1 < len(argv) and (word == "--command" or _SHELL.inline.fullmatch(word)):
            return Source(argv[index + 1], index + 1)
    return None


def _interpreter_source(interpreter: _Interpreter, argv: Sequence[str]) -> Source | None:
    valued = interpreter.valued.split()
    index = 1
    while index < len(argv):
        word = argv[index]
        if word in _STANDARD_INPUT or (word == "-s" and interpreter is _SHELL):
            break
        if inline := interpreter.inline.fullmatch(word):
            if inline[1]:
                return Source(inline[1], index)
            index += 1
            while interpreter is _SHELL and index < len(argv) and argv[index].startswith("-"):
                index += 1
            return Source(argv[index], index) if index < len(argv) else None
        if word in ("--version", "--help") or (word.startswith("-m") and interpreter is not _SHELL):
            return None
        if not word.startswith(("-", "+")):
            return Source(index=index)
        index += 2 if word in valued else 1
    return Source()
