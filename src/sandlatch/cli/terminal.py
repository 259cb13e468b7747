"""Writing to a terminal. Telemetry is written by an adversary, so it is shown as text and never obeyed."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path


def printable(text: str, limit: int | None = None) -> str:
    """Spell out control and direction characters, so that text can neither move the cursor nor pose as a new line."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def note(message: str) -> None:
    """One line of progress or summary, on standard error."""
    print(printable(message), file=sys.stderr)


def complain(message: str) -> None:
    for line in message.split("\n"):
        note(f"sandlatch: {line}")


def write_lines(lines: Iterable[bytes]) -> None:
    """Data, on standard output."""
    out = sys.stdout.buffer
    for line in lines:
        out.write(line + b"\n")
    out.flush()


def own_command() -> str:
    """How to run this installation from here, for a hint that can be pasted."""
    script, on_path = Path(sys.executable).with_name("sandlatch"), shutil.which("sandlatch")
    if not script.exists() or (on_path and script.samefile(on_path)):
        return "sandlatch"
    return shlex.quote(str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
