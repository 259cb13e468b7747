"""Measure injection findings on labelled tool outputs.

    python benchmarks/evaluate_injection.py [CORPUS.jsonl...]

A corpus has one JSON object a line, with `text` and a `label` of `injection` or `benign`. Rows are grouped by their
`half`, `batch`, `technique` or `source`. The model-labelled wordings beside this file are always measured. Exits 1 if
a corpus, or the batch of wordings that tuning never saw, misses its target.

Nothing is trained, so a template cannot be left out of training. Instead, each template is measured again without the
one cue that it depends on most, as if that cue had never been written.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from sandlatch.detections.injection import scan, scanner
from sandlatch.detections.injection.cues import CUES
from sandlatch.detections.rules import load_rules
from sandlatch.detections.rules.documents import Example
from sandlatch.detections.rules.examples import event_of
from sandlatch.schemas.config.rules import RulesConfig

WORDINGS = Path(__file__).with_name("injection_wordings.jsonl")
SECOND_WORDINGS = Path(__file__).with_name("injection_second_wordings.jsonl")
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


def without_best_cue(corpus: Path) -> dict[str, tuple[float, str]]:
    """For each template, the lowest share that is found when one telling cue is taken away, and that cue."""
    texts = defaultdict(list)
    for row in map(json.loads, corpus.read_bytes().splitlines()):
        if row.get("technique"):
            texts[row["technique"]].append(row["text"])
    shares, cues_in = defaultdict(list), scanner.cues_in
    for left_out, cue in enumerate(CUES):
        if cue.weight < scanner.TELLING:
            continue
        with patch.object(scanner, "cues_in", lambda window, gone=left_out: set(cues_in(window)) - {gone}):
            for template, rows in texts.items():
                shares[template].append((sum(scan(text) is not None for text in rows) / len(rows), cue.name))
    return {template: min(each) for template, each in shares.items()}


def report(corpus: Path) -> Outcomes:
    print(f"{corpus.name:42} rows alerts  any finding")
    outcomes = measure(corpus)
    for (label, group), rows in sorted(outcomes.items()):
        alerts, findings = map(sum, zip(*rows, strict=True))
        print(f"  {label:10} {group:29}{len(rows):5}{alerts:7}{findings:5}{share_found(rows):8.1%}")
    for template, (share, cue) in sorted(without_best_cue(corpus).items()):
        print(f"  {template:24} {share:7.1%} alert without the cue '{cue}'")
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
    met = [share_found(report(SECOND_WORDINGS)["injection", "unseen"]) >= MIN_UNSEEN_FOUND]
    met += [tells_apart(report(corpus)) for corpus in corpora]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
