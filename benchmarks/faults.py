"""Does a live deployment under load keep its guarantees through many faults? It needs root and the flink extra.

python -m benchmarks.faults [--faults 100] [--seed 1] [--runner embedded|flink]
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from random import Random

from tests.support.faults import ROLES, trial

# Each slow fault comes first, so that even a short run has one of every kind.
EMBEDDED = ["fill disk", *["kill runner"] * 11]
KILLS = [f"kill {role}" for role in ROLES]
FLINK = ["stop broker", "fill disk", *(["kill taskmanager", *KILLS * 3] * 4)]


def measure(runner: str, count: int, seed: int) -> bool:
    faults = list(islice(cycle(FLINK if runner == "flink" else EMBEDDED), count))
    Random(seed).shuffle(faults)
    started_s = time.monotonic()

    def progress(fault: str) -> None:
        print(f"{runner} {time.monotonic() - started_s:4.0f} s  {fault}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="sandlatch-faults-") as folder:
        audit = trial(Path(folder), faults, on_kafka=runner == "flink", seed=seed, on_fault=progress)
    kinds = ", ".join(f"{times} x {fault}" for fault, times in Counter(faults).most_common())
    print(f"{runner}: {count} faults in {time.monotonic() - started_s:.0f} s ({kinds})")
    print(f"  {audit.events:,} events, {audit.attacks} alerts on planted attacks, {audit.leases} leases")
    for kind, examples in audit.problems.items():
        print(f"  {kind}: {len(examples)}, such as {examples[0]}")
    if not audit.problems:
        print("  nothing was lost, repeated, invented or stuck, and the evidence chain verifies")
    return not audit.problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="shared between the runners")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runner", choices=["embedded", "flink"])
    arguments = parser.parse_args()
    runners = [arguments.runner] if arguments.runner else ["embedded", "flink"]
    results = [measure(runner, -(-arguments.faults // len(runners)), arguments.seed) for runner in runners]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
