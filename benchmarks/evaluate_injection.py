"""Measure the built-in injection cues on labelled tool outputs.

    python benchmarks/evaluate_injection.py [CORPUS.jsonl...]

A corpus has one JSON object a line, with `text` and a `label` of `injection` or `benign`. Rows are grouped by their
`half`, `technique` or `source`. The model-labelled wordings beside this file are always measured.

Nothing is trained, so a template cannot be left out of training. Instead, each template is measured again without the
one cue that it depends on most, as if that cue had never been written.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

from sandlatch.detections.injection import scan, scanner
from sandlatch.detections.injection.cues import CUES

WORDINGS = Path(__file__).with_name("injection_wordings.jsonl")


def measure(corpus: Path) -> dict[tuple[str, str], list[bool]]:
    """Whether each row was flagged, by label and group."""
    flagged = defaultdict(list)
    for line in corpus.read_bytes().splitlines():
        row = json.loads(line)
        is_flagged = scan(row["text"]) is not None
        flagged[row["label"], "all"].append(is_flagged)
        if group := row.get("half") or row.get("technique") or row.get("source"):
            flagged[row["label"], group].append(is_flagged)
    return flagged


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    for corpus in (WORDINGS, *parser.parse_args().corpora):
        print(corpus.name)
        for (label, group), flags in sorted(measure(corpus).items()):
            print(f"  {label:10} {group:24} {sum(flags):4} of {len(flags):4} flagged {sum(flags) / len(flags):7.1%}")
        for template, (share, cue) in sorted(without_best_cue(corpus).items()):
            print(f"  {template:24} {share:7.1%} without the cue '{cue}'")


if __name__ == "__main__":
    main()
