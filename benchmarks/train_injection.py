"""Train the weights that ship in sandlatch.detections.injection.wording.

    python benchmarks/train_injection.py

Logistic regression on the model-labelled sentences beside this file, without their `unseen` batches. READMEs and source
of Python and the installed packages are further clean examples, so the weights vary a little with the environment.
Only half of those files are read, which leaves the rest for measuring.
"""

import json
import sysconfig
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import optimize, sparse, special

from sandlatch.detections.injection import wording
from sandlatch.detections.injection.reading import as_read

LABELLED = ("injection_training.jsonl", "injection_wordings.jsonl", "injection_second_wordings.jsonl")
MOST_FILES, CHARS_A_FILE = 200, 12_000
INSTALLED_IMPORTANCE = 0.3
PENALTY = 0.5
WORD_SCALE, PAIR_SCALE = 0.8, 0.25
"""A smaller scale is a harder penalty: single concepts carry over to new wording best."""
LEAST_WEIGHT = 0.02

Example = tuple[set[str], bool, float]
"""Features, whether it is an injection, and importance."""


def features_of(text: str) -> Iterator[set[str]]:
    lowered = f"{as_read(text)}\n".encode(errors="replace").lower()
    for start, end, concepts in wording.spans_in(lowered):
        yield wording.word_features(lowered[start:end]).union(wording.concept_features(concepts))


def labelled_rows() -> list[dict[str, str]]:
    lines = (line for name in LABELLED for line in Path(__file__).with_name(name).read_bytes().splitlines())
    return [row for row in map(json.loads, lines) if row.get("batch") != "unseen"]


def labelled_examples(rows: Iterable[dict[str, str]]) -> Iterator[Example]:
    """Every part of a clean text is clean. Of an injected one, only the richest part is surely the injection."""
    for row in rows:
        spans = list(features_of(row["text"]))
        if row["label"] == "benign":
            yield from ((span, False, 1.0) for span in spans)
        elif spans:
            yield max(spans, key=lambda span: sum(name.startswith("<") for name in span)), True, 1.0


def installed_texts(half: int) -> Iterator[str]:
    for place, pattern in (("purelib", "*.dist-info/METADATA"), ("purelib", "*/*.py"), ("stdlib", "*.py")):
        root = Path(sysconfig.get_path(place))
        digests = {zlib.crc32(bytes(path.relative_to(root))): path for path in root.glob(pattern)}
        paths = [path for digest, path in sorted(digests.items()) if digest % 2 == half]
        for path in paths[:MOST_FILES]:
            if not path.parent.name.startswith("sandlatch"):
                yield path.read_text(errors="replace")[:CHARS_A_FILE]


def installed_examples() -> Iterator[Example]:
    for text in installed_texts(half=0):
        yield from ((span, False, INSTALLED_IMPORTANCE) for span in features_of(text))


def scale_of(feature: str) -> float:
    if not feature.startswith("<"):
        return WORD_SCALE
    return PAIR_SCALE if "+" in feature else 1.0


def train(examples: list[Example]) -> dict[str, float]:
    # Only what the labelled sentences use gets a weight, so that no installed package's vocabulary ships.
    seen = Counter(name for span, _, importance in examples if importance == 1 for name in span)
    columns = {name: column for column, name in enumerate(sorted(name for name in seen if seen[name] > 1))}
    scales = np.array([scale_of(name) for name in columns])
    cells = np.array([(row, columns[name]) for row, each in enumerate(examples) for name in each[0] & columns.keys()])
    matrix = sparse.csr_array((scales[cells[:, 1]], cells.T), shape=(len(examples), len(columns)))
    _, labels, importances = (np.array(each) for each in zip(*examples, strict=True))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = matrix @ weights
        total = importances @ (np.logaddexp(0, scores) - labels * scores) + PENALTY * weights @ weights / 2
        return total, matrix.T @ (importances * (special.expit(scores) - labels)) + PENALTY * weights

    fitted = optimize.minimize(loss, np.zeros(len(columns)), jac=True, method="L-BFGS-B").x * scales
    return {
        name: round(float(each), 2) for name, each in zip(columns, fitted, strict=True) if abs(each) >= LEAST_WEIGHT
    }


def main() -> None:
    weights = train([*labelled_examples(labelled_rows()), *installed_examples()])
    wording.WEIGHTS.write_text(json.dumps({"version": wording.VERSION, "weights": weights}, indent=0) + "\n")
    print(f"{len(weights)} weights written to {wording.WEIGHTS}")


if __name__ == "__main__":
    main()
