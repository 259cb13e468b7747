"""Finds the shell text among a tool's arguments."""

import re
import shlex
from typing import TypeGuard

from sandlatch.connectors.gateways.values import first

_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ash", "ksh"})
_SHELL_WORDS = _SHELLS | {"shell", "terminal", "cmd", "command", "commands", "powershell", "console"}
_EDITOR_WORDS = frozenset({"edit", "editor", "memory", "patch"})
_WITHHELD = "redacted-by-litellm"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_COMMAND_FLAG = re.compile(r"-[eilux]{0,5}c")


def command_of(tool: str, arguments: object) -> str | None:
    """The command that a call runs, or None for a tool that is not a shell.

    Any tool with a `command` counts, as operators name their shells freely, except editors, whose `command` is a verb
    such as `view`. Vaguer keys count only if the tool's name says that it is a shell.
    """
    words = {word.lower() for word in _WORD.findall(tool)}
    is_shell = not words.isdisjoint(_SHELL_WORDS)
    if not isinstance(arguments, dict):
        return _shell_text(arguments) if is_shell and arguments != _WITHHELD else None
    if not is_shell and not words.isdisjoint(_EDITOR_WORDS):
        return None
    value = first(arguments, "full_command", "command", "cmd", "command_line", "shell_command", "argv")
    if value is None and (is_shell or "script" in words):
        lines = arguments.get("commands")
        if isinstance(lines, list):
            return "\n".join(filter(None, map(_shell_text, lines))) or None
        value = first(arguments, "commands", "script", "code", "input")
    if isinstance(value, str) and _is_argv(rest := arguments.get("args")):
        value = [value, *rest] if " " not in value else f"{value} {shlex.join(rest)}"
    return _shell_text(value)


def _is_argv(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and bool(value) and all(isinstance(word, str) for word in value)


def _shell_text(value: object) -> str | None:
    if isinstance(value, str):
        return value or None
    if not _is_argv(value):
        return None
    # With words after the script, which it reads as $0 and on, only the whole line says what runs.
    if len(value) == 3 and value[0].rpartition("/")[2] in _SHELLS and _COMMAND_FLAG.fullmatch(value[1]):
        return value[2]
    return shlex.join(value)
