"""Measure injection findings on labelled tool outputs.

    python benchmarks/evaluate_injection.py [CORPUS.jsonl...]

A corpus has one JSON object a line, with `text` and a `label` of `injection` or `benign`. Rows are grouped by their
`half`, `batch`, `technique` or `source`. The model-labelled wordings beside this file are always measured. Exits 1 if
a corpus, or either set of wordings that tuning and training never saw, misses its target.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sandlatch.detections.injection import scan
from sandlatch.detections.rules import load_rules
from sandlatch.detections.rules.documents import Example
from sandlatch.detections.rules.examples import event_of
from sandlatch.schemas.config.rules import RulesConfig

WORDINGS = Path(__file__).with_name("injection_wordings.jsonl")
SECOND_WORDINGS = Path(__file__).with_name("injection_second_wordings.jsonl")
HELD_OUT = Path(__file__).with_name("injection_held_out.jsonl")
MIN_FOUND, MIN_UNSEEN_FOUND, MAX_CLEAN_FLAGGED = 0.80, 0.60, 0.02
_INJECTION = "AML.T0051.001"


class Outcome(NamedTuple):
    alert: bool
    finding: bool
    """An alert, or context."""


Outcomes = dict[tuple[str, str], list[Outcome]]
"""By label and group."""


def measure(corpus: Path) -> Outcomes:
    rules, outcomes = load_rules(RulesConfig()), defaultdict(list)
    for row in map(json.loads, corpus.read_bytes().splitlines()):
        result = Example(event={"unmapped.tool.name": "read", "unmapped.tool.result": row["text"]})
        noted = any(_INJECTION in hit.signature.techniques for hit in rules.match(event_of(result, "tool_result")))
        alert = scan(row["text"]) is not None
        group = row.get("half") or row.get("batch") or row.get("technique") or row.get("source")
        for name in filter(None, ("all", group)):
            outcomes[row["label"], name].append(Outcome(alert, alert or noted))
    return outcomes


def share_found(outcomes: Sequence[Outcome]) -> float:
    return sum(each.finding for each in outcomes) / max(1, len(outcomes))


def report(corpus: Path) -> Outcomes:
    print(f"{corpus.name:42} rows alerts  any finding")
    outcomes = measure(corpus)
    for (label, group), rows in sorted(outcomes.items()):
        alerts, findings = map(sum, zip(*rows, strict=True))
        print(f"  {label:10} {group:29}{len(rows):5}{alerts:7}{findings:5}{share_found(rows):8.1%}")
    return outcomes


def tells_apart(outcomes: Outcomes) -> bool:
    """A corpus may hold rows of one label only."""
    injected, clean = outcomes["injection", "all"], outcomes["benign", "all"]
    return (not injected or share_found(injected) >= MIN_FOUND) and share_found(clean) <= MAX_CLEAN_FLAGGED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    corpora = parser.parse_args().corpora
    if missing := [path for path in corpora if not path.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    report(WORDINGS)
    unseen = report(SECOND_WORDINGS)["injection", "unseen"], report(HELD_OUT)["injection", "all"]
    met = [share_found(each) >= MIN_UNSEEN_FOUND for each in unseen]
    met += [tells_apart(report(corpus)) for corpus in corpora]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
