"""Writing to a terminal."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from sandlatch.schemas.wording import printable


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
