"""A replay on the embedded runner, in one process or spread over several by workload."""

import atexit
import gc
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from sandlatch.connectors.deferred import Rereader
from sandlatch.connectors.files import Part
from sandlatch.detections.rules import RuleSet
from sandlatch.engine.cohort import CohortStage
from sandlatch.engine.drivers import CohortDriver, WorkloadDriver
from sandlatch.engine.workload import WorkloadStage
from sandlatch.pipelines.replay import passes
from sandlatch.pipelines.replay.passes import BatchReport, SortedInput
from sandlatch.pipelines.replay.sorting import ExternalSort
from sandlatch.pipelines.replay.summary import Progress, Summary
from sandlatch.pipelines.workers import Dispatch, OnReport, Report, forked
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config import Config
from sandlatch.schemas.reject import Reject

if TYPE_CHECKING:
    from sandlatch.lake.storage.writer import LakeWriter

PART_BYTES = 16 * 2**20
"""With several workers, plan the input in parts of this size, so that they can share one long file."""
_MAX_OPEN_FILES = 128
_ALLOCATIONS_A_COLLECTION = 100_000
_KILLED = "a worker was killed; the same command, run again, completes the lake"


def replay(
    parts: Sequence[Part], lake: str, config: Config, rules: RuleSet, progress: Progress, workers: int = 1
) -> Summary:
    """Run files through the pipeline into a lake. Only final revisions are stored, so `workers` changes no result."""
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION, 100)  # reference counting frees nearly all that is made here
    atexit.register(gc.freeze)  # or Python searches all that was imported for garbage, several times, as it exits
    import_module("sandlatch.lake.storage.writer")  # once, before the fork
    numbered = list(enumerate(parts))
    pipes = [each for each in numbered if each[1].size is None]
    assignments = _assign_parts([each for each in numbered if each not in pipes], workers)
    with ExitStack() as stack:
        open_files = _open_largest(parts, stack)
        sorters = [stack.enter_context(ExternalSort(may_hold=workers == 1)) for _ in range(workers + 1)]
        # This process is a worker of its own, for what cannot be shared: pipes, bindings and cohorts.
        own, *others = (
            _Worker(assigned, number - 1, workers, sorters[number], open_files, lake, config, rules)
            for number, assigned in enumerate([pipes, *assignments])
        )
        dispatch = stack.enter_context(forked(others, _KILLED)) if workers > 1 else others[0].dispatch
        sorted_input = _first_pass(own, dispatch, sum(part.size or 0 for part in parts), progress)
        cohorts = CohortDriver(CohortStage(config, rules))
        for theirs in _second_pass(sorted_input, dispatch, cohorts, own, progress):
            own.summary.include(theirs)
        bindings = (line for line in sorted_input.bindings() if isinstance(line, Binding))
        for record in (*bindings, *own.summary.conclusions()):
            own.lake.add(record)
        return own.finish()


@dataclass
class _Worker:
    """Makes the first pass over its `parts`, and the second over the workloads of its `shard`."""

    parts: list[tuple[int, Part]]
    shard: int
    shards: int
    sorter: ExternalSort
    open_files: dict[str, int]
    location: str
    config: Config
    rules: RuleSet
    summary: Summary = field(default_factory=Summary)

    @cached_property
    def lake(self) -> "LakeWriter":
        """The lake's writer. It is opened only after the fork, as writing starts threads."""
        from sandlatch.lake.storage.writer import LakeWriter

        writer = LakeWriter(self.location, self.config.lake)
        writer.set_versions({"rules": self.rules.version})
        return writer

    def work(self, task: SortedInput | None, report: Report) -> SortedInput | Summary:
        if task is None:
            return self.read(report)
        rereaders = {each: Rereader(path, each, self.config.redaction) for path, each in self.open_files.items()}
        workloads = WorkloadDriver(WorkloadStage(self.config, self.rules))
        second_pass = passes.SecondPass(task, rereaders, workloads, self.lake, self.summary, self.reject)
        for batch in second_pass.run(self.shard, self.shards):
            report(batch)
        return self.finish()

    def dispatch(self, task: SortedInput | None, on_report: OnReport) -> list[SortedInput | Summary]:
        """Work in this process, as the only worker."""
        return [self.work(task, partial(on_report, 0))]

    def read(self, report: Report) -> SortedInput:
        _ = self.lake  # a lake that cannot be written is better known before the work than after
        return passes.read(self.parts, self.config, self.sorter, self.reject, report, self.open_files)

    def reject(self, reject: Reject) -> None:
        self.lake.add(reject)
        self.summary.reject(reject)

    def finish(self) -> Summary:
        self.lake.close()
        self.summary.added += self.lake.added
        return self.summary


def _open_largest(parts: Sequence[Part], stack: ExitStack) -> dict[str, int]:
    """Open the largest files, for the workers to inherit. An open file can be read again even if it is renamed."""
    sizes: Counter[str] = Counter()
    for part in parts:
        sizes[part.path] += part.size or 0
    largest = (+sizes).most_common(_MAX_OPEN_FILES)
    return {path: stack.enter_context(Path(path).open("rb", 0)).fileno() for path, _ in largest}


def _assign_parts(parts: list[tuple[int, Part]], workers: int) -> list[list[tuple[int, Part]]]:
    assignments: list[list[tuple[int, Part]]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for number, part in sorted(parts, key=lambda each: -(each[1].size or 0)):
        lightest = loads.index(min(loads))
        assignments[lightest].append((number, part))
        loads[lightest] += part.size or 0
    return [sorted(assigned) for assigned in assignments]


def _first_pass(own: _Worker, dispatch: Dispatch, total_bytes: int, progress: Progress) -> SortedInput:
    done = 0

    def on_report(_: int, size: int) -> None:
        nonlocal done
        done += size
        progress("reading", done, total_bytes if done <= total_bytes else None)

    sorted_input = SortedInput()
    for theirs in dispatch(None, on_report):
        sorted_input.include(theirs)
    sorted_input.include(own.read(lambda size: on_report(0, size)))
    return sorted_input


def _second_pass(
    sorted_input: SortedInput, dispatch: Dispatch, cohorts: CohortDriver, own: _Worker, progress: Progress
) -> list[Summary]:
    watermarks = [-1] * own.shards
    done, total = 0, len(sorted_input)

    def on_report(worker: int, batch: BatchReport) -> None:
        nonlocal done
        watermarks[worker] = batch.watermark_ns
        cohorts.process(batch.windows)
        for results in cohorts.advance(cohorts.due(min(watermarks))):
            own.summary.conclude(results.conclusions)
            for reject in results.rejects:
                own.reject(reject)
        done += batch.events
        progress("judging", done, total)

    summaries = dispatch(sorted_input, on_report)
    own.summary.warming_up = cohorts.warming_up()
    return summaries
