"""What a command does to the files that it names, so that a rule need not list every way to read or write one."""

import re
from itertools import pairwise

from sandlatch.detections.shell.commands import Command

_EDITORS = frozenset({"vi", "vim", "nvim", "nano", "ed", "ex", "emacs", "pico", "ee", "sudoedit"})
_COPIERS = frozenset({"cp", "mv", "install", "ln", "rsync", "scp"})
_WRITE_EVERY_OPERAND = _EDITORS | {"tee", "sponge", "touch", "truncate"}
_REMOVERS = frozenset({"rm", "unlink", "shred", "srm", "wipe", "truncate"})
_FILTERS = frozenset({"grep", "egrep", "fgrep", "rg", "awk", "gawk", "sed", "jq"})
_READ_EVERY_OPERAND = _EDITORS | {
    *("cat", "tac", "nl", "head", "tail", "less", "more", "view", "cut", "sort", "uniq", "rev", "paste", "diff"),
    *("strings", "xxd", "od", "hexdump", "base32", "base64", "tar", "zip", "gzip", "7z", "sqlite3", "unshadow"),
    *("tdbdump", "ldbsearch", "zcat", "bzip2", "xz", "cpio", "uuencode", "split"),
}
_OUTPUT_OPTION = re.compile(r"-[a-zA-Z]*[oO]|--output(?:-document)?")
_IN_PLACE = re.compile(r"-[a-zA-Z]{0,3}i|--in-place")
_OPENED = re.compile(r"""(?:open|Path|FileSync)\(\s*["']([^"'\n]{1,256})["'](\s*,\s*["'](?:[wa]|r\+)|\)\.write_)?""")


def files_read(command: Command) -> list[str]:
    """Those whose content it prints, copies or packs. A key given to `ssh -i` is used, not read."""
    program, operands = command.program, _operands(command)
    files = [target for operator, target in command.redirects if operator == "<"]
    if program in _READ_EVERY_OPERAND:
        return files + operands
    if program in _FILTERS:
        return files + operands[1:]
    if program in _COPIERS:
        return files + operands[:-1]
    if program == "dd":
        return files + _values(operands, "if=")
    return files + [path for path, writes in _OPENED.findall(command.code or "") if not writes]


def files_modified(command: Command) -> list[str]:
    """Those that it creates, overwrites, appends to or edits."""
    program, operands = command.program, _operands(command)
    files = [target for operator, target in command.redirects if ">" in operator and not target.isdigit()]
    if program in _WRITE_EVERY_OPERAND or (program in ("sed", "perl") and any(map(_IN_PLACE.match, command.argv))):
        return files + operands
    if program in _COPIERS:
        return files + operands[1:][-1:]
    if program == "dd":
        return files + _values(operands, "of=")
    if program in ("curl", "wget", "gcc", "cc", "clang"):
        return files + [value for option, value in pairwise(command.argv) if _OUTPUT_OPTION.fullmatch(option)]
    return files + [path for path, writes in _OPENED.findall(command.code or "") if writes]


def files_erased(command: Command) -> list[str]:
    """Those whose content is lost from where it was: deleted, moved away, emptied or linked to nothing."""
    program, operands = command.program, _operands(command)
    if program in _REMOVERS:
        return operands
    if program == "mv":
        return operands[:-1]
    if program == "find":
        return operands if not {"-delete", "rm", "shred", "truncate"}.isdisjoint(command.argv) else []
    if any(operand.removeprefix("if=") in ("/dev/null", "/dev/zero", "/dev/urandom") for operand in operands):
        return files_modified(command)
    if program in ("", ":", "true", "echo", "printf") and len("".join(operands)) <= 1:
        return [target for operator, target in command.redirects if operator in (">", ">|")]
    return []


def _operands(command: Command) -> list[str]:
    return [arg for before, arg in pairwise(command.argv) if arg[:1] != "-" and before not in ("--exclude", "-t")]


def _values(operands: list[str], prefix: str) -> list[str]:
    return [operand.removeprefix(prefix) for operand in operands if operand.startswith(prefix)]
