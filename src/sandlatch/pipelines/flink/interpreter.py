"""Settings for the one interpreter that a TaskManager's operators share, each on a thread of its own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL_S = 0.0005
"""A thread gives up the lock at each call to Java, and may wait this long to get it back."""
_GIVING_WAY_S = 0.00005
_GC_THRESHOLDS = (1000, 0, 100_000)
"""A collection stops every operator, so the young ones are kept short. State has no cycles for a full one to find."""


def tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.set_threshold(*_GC_THRESHOLDS)


@contextmanager
def giving_way() -> Iterator[None]:
    """For long work that never calls Java, and would otherwise leave the early lane too small a share of the lock."""
    sys.setswitchinterval(_GIVING_WAY_S)
    try:
        yield
    finally:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
