"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Runner(StrEnum):
    EMBEDDED = "embedded"
    FLINK = "flink"


ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The configuration file.")]
LakeOption = Annotated[str, typer.Option("--lake", metavar="DIR", help="The lake.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StrictOption = Annotated[bool, typer.Option("--strict", help="Exit 1 if any record was rejected.")]
RunnerOption = Annotated[Runner, typer.Option(case_sensitive=False, help="flink starts a local Kafka and Flink.")]
