"""Workers in forked processes, each behind a pipe."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from sandlatch.schemas.errors import SandlatchError

Report = Callable[[Any], object]


class Worker(Protocol):
    def work(self, task: Any, report: Report) -> Any:
        """Do one task, reporting on the way, and return its result."""


OnReport = Callable[[int, Any], object]
Dispatch = Callable[[Any, OnReport], list[Any]]
"""Gives every worker a task, passes each report on with its worker's number, and returns their results in order."""

_REPORT, _RESULT, _ERROR = range(3)


class WorkerKilledError(SandlatchError):
    """A worker's process has ended before its work was done."""


@contextmanager
def forked(workers: Sequence[Worker], if_killed: str) -> Iterator[Dispatch]:
    """Start the workers. Enter this before starting any thread, since a fork copies only the thread that made it."""
    context = multiprocessing.get_context("fork")
    pipes: list[Connection] = []
    processes = []
    try:
        for worker in workers:
            ours, theirs = context.Pipe()
            pipes.append(ours)
            processes.append(context.Process(target=_serve, args=(worker, theirs, pipes), daemon=True))
            processes[-1].start()
            theirs.close()
        yield lambda task, on_report: _dispatch(pipes, task, on_report, if_killed)
    finally:
        for process in processes:
            process.kill()
            process.join()


def _dispatch(pipes: list[Connection], task: Any, on_report: OnReport, if_killed: str) -> list[Any]:
    results: dict[int, Any] = {}
    try:
        for pipe in pipes:
            pipe.send(task)
        while len(results) < len(pipes):
            for ready in wait(pipes):
                number = pipes.index(ready)  # type: ignore[arg-type]
                kind, value = pipes[number].recv()
                if kind == _ERROR:
                    raise value
                if kind == _RESULT:
                    results[number] = value
                else:
                    on_report(number, value)
    except (EOFError, ConnectionError):
        raise WorkerKilledError(if_killed) from None
    return [results[number] for number in range(len(pipes))]


def _serve(worker: Worker, pipe: Connection, parents_ends: list[Connection]) -> None:
    for end in parents_ends:  # so that the parent's death closes our pipe, and ends us
        end.close()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # sent to the group, and the parent's to answer
        signal.signal(number, signal.SIG_IGN)
    try:
        while True:
            task = pipe.recv()
            try:
                pipe.send((_RESULT, worker.work(task, lambda report: pipe.send((_REPORT, report)))))
            except (SandlatchError, OSError) as error:
                pipe.send((_ERROR, error))
    except (EOFError, ConnectionError):
        return
