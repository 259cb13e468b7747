"""`sandlatch normalize`."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from sandlatch.cli.options import ConfigOption, StrictOption
from sandlatch.cli.terminal import note, write_lines
from sandlatch.schemas.wording import counted

REJECTS_SHOWN = 20

app = typer.Typer()


@app.command()
def normalize(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders; - is standard input.")],
    config: ConfigOption = None,
    strict: StrictOption = False,
) -> None:
    """Print sensors' records as redacted OCSF events, one a line."""
    from sandlatch.connectors.files import plan, read_part
    from sandlatch.schemas.binding import Binding
    from sandlatch.schemas.config import load_config
    from sandlatch.schemas.event import Event, encode
    from sandlatch.schemas.reject import Reject

    redaction = load_config(config).redaction
    parts, skipped = plan(paths)
    for message in skipped:
        note(message)
    counts: Counter[type] = Counter()

    def lines() -> Iterator[bytes]:
        for part in parts:
            for output in read_part(part, redaction):
                counts[type(output)] += 1
                if isinstance(output, Event):
                    yield encode(output)
                elif isinstance(output, Reject) and counts[Reject] <= REJECTS_SHOWN:
                    note(f"{output.file}, {output.position}: rejected: {output.reason}")

    write_lines(lines())
    summary = [f"{counted(counts[Event], 'event')} from {counted(len(parts), 'file')}", f"{counts[Reject]:,} rejected"]
    if counts[Reject] > REJECTS_SHOWN:
        summary[-1] += f" (the first {REJECTS_SHOWN} are shown; replay keeps them all)"
    if counts[Binding]:
        summary.append(f"{counted(counts[Binding], 'binding')} checked")
    note(", ".join(summary))
    if strict and counts[Reject]:
        raise typer.Exit(1)
