"""The floor, as a program of its own: parse every line of a file in full, on one core, and do nothing else."""

import sys
from pathlib import Path

from msgspec.json import decode

if __name__ == "__main__":
    with Path(sys.argv[1]).open("rb", buffering=1 << 20) as lines:
        for line in lines:
            decode(line)
