"""What a tree of processes costs."""

import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from sandlatch.schemas.errors import SandlatchError

MIB = 2**20
_SAMPLE_EVERY_S = 0.2


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    """The greatest sum of the tree's resident sizes. Pages that workers share count once for each."""


class Watch:
    """Samples a running process and its descendants, from a thread."""

    def __init__(self, pid: int) -> None:
        self._root, self._peak_bytes = psutil.Process(pid), 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def peak_mib(self) -> float:
        return self._peak_bytes / MIB

    def cpu_s(self) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in self._tree())

    def _tree(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)]

    def _sample(self) -> None:
        while not self._done.is_set():
            with suppress(psutil.NoSuchProcess):
                self._peak_bytes = max(self._peak_bytes, sum(each.memory_info().rss for each in self._tree()))
            self._done.wait(_SAMPLE_EVERY_S)


def measure(command: Sequence[object], cwd: Path | None = None) -> Usage:
    """Run a command to its end, start-up included, and discard its output."""
    words = list(map(str, command))
    with tempfile.TemporaryFile() as log:
        cpu_before_s, start = _children_cpu_s(), time.perf_counter()
        with (
            subprocess.Popen(words, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log) as child,
            Watch(child.pid) as watch,
        ):
            child.wait()
            wall_s = time.perf_counter() - start
        if child.returncode:
            log.seek(0)
            raise SandlatchError(f"{' '.join(words)} failed:\n{log.read()[-1000:].decode(errors='replace')}")
    return Usage(wall_s, _children_cpu_s() - cpu_before_s, watch.peak_mib)


def _children_cpu_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
