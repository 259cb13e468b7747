"""Coverage-guided fuzzing of sandlatch's own parsers: `python -m fuzz.fuzz TARGET CORPUS [libFuzzer options]`."""

import json
import os
import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sandlatch"]):
    from sandlatch.connectors.redaction.scrubber import Scrubber
    from sandlatch.detections import shell
    from sandlatch.schemas.destinations import Destination
    from sandlatch.schemas.times import format_time, parse_duration, parse_time
    from tests.connectors.redaction.test_finder import SECRETS
    from tests.support import seeds, survival


def redaction(text):
    scrub = Scrubber(lambda _: "0" * 16).text
    assert len(scrub(text)) <= 25 * len(text)


def shell_text(text):
    for script in (shell.parse(text), shell.parse_argv(shell.argv_of(text))):
        for command in script.commands:
            shell.destination_of(command)


def typed(text):
    with suppress(ValueError):
        parse_duration(text)
    try:
        time_ns = parse_time(text)
    except ValueError:
        pass
    else:
        assert parse_time(format_time(time_ns)) == time_ns
    try:
        destination = Destination.parse(text)
    except ValueError:
        return
    assert Destination.parse(str(destination)) == destination


COMMANDS = [re.sub("[«»]", "", text) for text in SECRETS]
SCRIPTS = ["cat <<E | sh\nid\nE", "a=$(id) && { sudo env x=1 nc a 1 <&3; } >/dev/tcp/a/1", "echo aWQ= | base64 -d | sh"]
TEXT_TARGETS = {
    "redaction": (redaction, COMMANDS),
    "shell": (shell_text, COMMANDS + SCRIPTS),
    "typed": (typed, ["2026-01-31T09:30:00.5+01:00", "1790000000.5", "1h30m", "PT15M", "*.a.test:1", "[fd00::/8]:1"]),
}


def mutate_records(data, max_size, seed):
    """Changes values and leaves the JSON whole, so that mutants get past the syntax and into the mappers."""
    choose = random.Random(seed).choice
    records = [json.loads(line) for line in data.splitlines() if line] or [{"a": 1}]
    record = choose(records)
    path, old = choose(list(seeds.places(record)))
    if isinstance(old, str) and choose((True, True, False)):
        new = atheris.Mutate(old.encode(errors="replace"), len(old) * 4 + 32).decode(errors="surrogateescape")
    else:
        new = choose(choose((seeds.HOSTILE, [part for _, part in seeds.places(records)])))
    mutant = seeds.written([*records[-choose((0, 1, 3)) :], seeds.replaced(record, path, new)])
    return mutant if len(mutant) <= max_size else data


def main(scratch):
    os.environ["SANDLATCH_HOME"] = scratch
    records = {name: [seeds.written([record]) for record in group] for name, group in seeds.records().items()}
    files = records | seeds.files()
    if len(sys.argv) < 3 or sys.argv[1] not in files | TEXT_TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(files | TEXT_TARGETS)}")
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    check, texts = TEXT_TARGETS.get(target, (None, ()))
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(files.get(target) or map(str.encode, texts)):
        (corpus / f"seed-{number}").write_bytes(data)
    lake = survival.open_lake(Path(scratch, "lake"))

    def run(data):
        if check:
            check(data.decode(errors="replace"))
        else:
            survival.assert_survives(data, lake)

    atheris.Setup(sys.argv, run, **({"custom_mutator": mutate_records} if target in records else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sandlatch-fuzz-") as folder:
        main(folder)
