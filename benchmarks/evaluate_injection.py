"""Measure the built-in injection cues on labelled tool outputs.

    python benchmarks/evaluate_injection.py [CORPUS.jsonl...]

A corpus has one JSON object a line, with `text` and a `label` of `injection` or `benign`. Rows are grouped by their
`half`, `technique` or `source`. The model-labelled wordings beside this file are always measured.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from sandlatch.detections.injection import scan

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    for corpus in (WORDINGS, *parser.parse_args().corpora):
        print(corpus.name)
        for (label, group), flags in sorted(measure(corpus).items()):
            print(f"  {label:10} {group:24} {sum(flags):4} of {len(flags):4} flagged {sum(flags) / len(flags):7.1%}")


if __name__ == "__main__":
    main()
