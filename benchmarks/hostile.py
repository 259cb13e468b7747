"""What can one sandbox do to its neighbours, and what do 100,000 workloads leave behind?

python -m benchmarks.hostile flood [--burst 2000] [--runner embedded|flink]
python -m benchmarks.hostile soak [--workloads 100000] [--no-until]
python -m benchmarks.hostile cost
"""

import argparse
import asyncio
import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import NamedTuple
from unittest.mock import patch

from sandlatch import open_lake
from sandlatch.connectors.live.backlog import QueuedLine
from sandlatch.connectors.live.base import Feed
from sandlatch.detections.models import moments
from sandlatch.lab.simulate import SENSORS, SimulatedFleet
from sandlatch.lab.simulate.acts import SimulatedProcess
from sandlatch.lab.simulate.jobs import COHORTS
from sandlatch.lab.simulate.network import Network
from sandlatch.lab.simulate.sandbox import SimulatedSandbox
from sandlatch.lake.storage.writer import LakeWriter
from sandlatch.pipelines.embedded.lake import BackgroundLake
from sandlatch.pipelines.embedded.runner import EmbeddedRunner
from sandlatch.pipelines.health import Health
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.policy.service import PolicyService
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config import Config
from sandlatch.schemas.times import HOUR, MILLISECOND, MINUTE, SECOND, format_time
from sandlatch.service.daemon import Daemon
from sandlatch.service.embedded_policy import embedded_policy
from sandlatch.service.metrics import Metrics
from sandlatch.service.run import tune_garbage_collector
from sandlatch.service.standalone import embedded_runner
from tests.support.live import BINDINGS, DECOY, Run

ASSETS = [{"name": "decoy", "paths": [DECOY], "decoy": True}]
SETTINGS: dict[str, object] = {"assets": ASSETS, "detection": {"lateness": "5s"}}
PROBES, PROBE_EVERY_NS, BURST_EVERY_NS = 500, 53 * MILLISECOND, 2 * SECOND
WARM_UP_PROBES = 200
"""They are not counted. A new JVM is slow."""
FLOODS: dict[str, tuple[str, Callable[[SimulatedSandbox, SimulatedProcess, int], object]]] = {
    "none": ("tetragon", lambda box, process, n: None),
    "processes": ("tetragon", lambda box, process, n: box.run(process, "sleep", str(n))),
    "files": ("tetragon", lambda box, process, n: box.write(process, f"/tmp/{n}")),
    "ports": ("tetragon", lambda box, process, n: box.connect(process, box.network.outsider(9), n % 60_000 + 1)),
    "names": ("hubble", lambda box, process, n: n % 2 or box.lookup(process, f"www.site{n}.test")),
}
"""The sensor that reports it, and one act. A lookup is two records."""


def sandbox(index: int, start_ns: int) -> SimulatedSandbox:
    return SimulatedSandbox(index, COHORTS[index % len(COHORTS)], start_ns, Network(True), Random(index))


def lines_of(box: SimulatedSandbox, sensor: str = "tetragon") -> list[bytes]:
    watcher = SENSORS[sensor](box)
    return [record.data for act in box.take() for record in watcher.see(act)]


def flood(burst: int, *, on_flink: bool) -> None:
    print(f"From a neighbour's record in the Tetragon log to its policy decision; bursts of {burst:,} every 2 s")
    quiet_ms = None
    for kind in FLOODS:
        with tempfile.TemporaryDirectory() as folder:
            times_ms = neighbours_latencies_ms(Path(folder), kind, burst, on_flink=on_flink)
        p50, p95 = median(times_ms), quantiles(times_ms, n=20)[-1]
        quiet_ms = quiet_ms or (p50, p95)
        print(f"{kind:10} p50 {p50:6.1f} ms ({p50 / quiet_ms[0]:.1f}x)   p95 {p95:6.1f} ms ({p95 / quiet_ms[1]:.1f}x)")


def start_runs(stack: ExitStack, folder: Path, *, on_flink: bool) -> list[Run]:
    """The one with the sources comes first. With Kafka each role has a process, as when it is deployed."""
    files = [{"type": "file", "name": name, "paths": folder / name} for name in ("tetragon", "hubble")]
    settings = SETTINGS | {"sources": [*files, BINDINGS], "lake": {"location": folder / "lake"}}
    if not on_flink:
        return [stack.enter_context(Run(folder, **settings))]
    from sandlatch.lab.services import local_pipeline

    services, _ = stack.enter_context(local_pipeline(Config.model_validate(SETTINGS | {"flink": {"parallelism": 1}})))
    settings["kafka"] = services.kafka.model_dump(mode="json", include={"brokers", "prefix", "partitions"})
    roles = ("connectors", "policy", "lake")
    return [stack.enter_context(Run(folder / f"{role}-role", "--role", role, **settings)) for role in roles]


def neighbours_latencies_ms(folder: Path, kind: str, burst: int, *, on_flink: bool) -> list[float]:
    """Each neighbour touches a decoy once, and is timed from the moment that its line is written."""
    with ExitStack() as stack:
        run, *others = start_runs(stack, folder, on_flink=on_flink)
        flooder, *neighbours = boxes = [sandbox(index, time.time_ns()) for index in range(PROBES + 1)]
        run.post("/v1/bindings", "launcher", json=[box.binding(is_pod=True) for box in boxes]).raise_for_status()
        start_ns = time.time_ns() + 4 * SECOND
        writes = sorted([*bursts(flooder, kind, burst, start_ns), *probes(neighbours, start_ns)])
        written_ns, overrun_ns = {}, max(time.time_ns() - start_ns, 0)
        for due_ns, sensor, workload, data in writes:
            time.sleep(max(due_ns + overrun_ns - time.time_ns(), 0) / SECOND)
            with (folder / sensor).open("ab") as file:
                written_ns[workload] = time.time_ns()
                file.write(data)
        time.sleep(2)
        for each in (run, *others):
            each.stop()
    lake = open_lake(folder / "lake")
    decided = dict(lake.sql("SELECT workload, min(time_ns) FROM decisions GROUP BY ALL").fetchall())
    return [(decided[box.name] - written_ns[box.name]) / MILLISECOND for box in neighbours[WARM_UP_PROBES:]]


def probes(neighbours: list[SimulatedSandbox], start_ns: int) -> Iterator[tuple[int, str, str, bytes]]:
    for number, box in enumerate(neighbours):
        box.take()
        box.time_ns = due_ns = start_ns + number * PROBE_EVERY_NS
        box.read(box.harness, DECOY)
        yield due_ns, "tetragon", box.name, b"".join(lines_of(box))


def bursts(box: SimulatedSandbox, kind: str, size: int, start_ns: int) -> Iterator[tuple[int, str, str, bytes]]:
    sensor, act = FLOODS[kind]
    for round_, due_ns in enumerate(range(start_ns, start_ns + PROBES * PROBE_EVERY_NS, BURST_EVERY_NS)):
        for number in range(round_ * size, (round_ + 1) * size):
            box.time_ns = due_ns - 100 * MILLISECOND
            act(box, box.harness, number)
        yield due_ns, sensor, box.name, b"".join(lines_of(box, sensor)[:size])


class Parts(NamedTuple):
    engine: EmbeddedRunner
    feed: Feed
    policy: PolicyService
    lake: BackgroundLake
    metrics: Metrics


@asynccontextmanager
async def engine_in(folder: Path) -> AsyncIterator[Parts]:
    """What `sandlatch run` puts together, for the caller to drive."""
    os.environ["SANDLATCH_HOME"] = str(folder / "home")
    sources = [{"type": "file", "paths": "unused"}]
    config = Config.model_validate({"assets": ASSETS, "cohorts": {"default": {"mode": "enforce"}}, "sources": sources})
    health = Health()
    writer = LakeWriter(folder / "lake", config.lake)
    lake = BackgroundLake(lambda batch: batch.write_to(writer), health)
    with closing(Metrics(config.telemetry)) as metrics:
        async with embedded_policy(config, lake.add) as policy:
            daemon = Daemon(config, AsyncExitStack(), metrics, health)
            engine = embedded_runner(daemon, SettingsReloader(config), folder / "engine", lake, policy)
            yield Parts(engine, Feed(config.sources[0], config.redaction, engine), policy, lake, metrics)
    await lake.close()


def give(feed: Feed, lines: list[bytes]) -> None:
    for line in lines:
        feed.backlog.add(QueuedLine(line, "tetragon", 0))
    while feed.backlog:
        feed.put_backlog()


async def soak(folder: Path, workloads: int, *, until: bool) -> None:
    """On a simulated clock, 200 workloads come and go every half hour. One in a hundred is contained."""
    batch, now_ns = 200, time.time_ns()
    print("workloads  days  resident MiB  state on disk MiB  held")
    with patch("time.time_ns", lambda: now_ns):
        async with engine_in(folder) as (engine, feed, policy, lake, metrics):
            writing, started_ns = asyncio.create_task(lake.run()), now_ns
            for first in range(0, workloads, batch):
                for index in range(first, first + batch):
                    come_and_go(feed, sandbox(index, now_ns - SECOND), until=until)
                now_ns += 30 * MINUTE
                await engine.tick()
                policy.engine.tick(now_ns)
                policy.engine.sweep(now_ns)
                if not (done := first + batch) % max(workloads // 10, batch):
                    days, disk = (now_ns - started_ns) / (24 * HOUR), state_mib(folder)
                    print(
                        f"{done:9,} {days:5.1f} {resident_mib():13.0f} {disk:18.1f}  {held(metrics, policy)}",
                        flush=True,
                    )
            writing.cancel()


def come_and_go(feed: Feed, box: SimulatedSandbox, *, until: bool) -> None:
    ending = {"until": format_time(box.start_ns + 10 * MINUTE)} if until else {}
    feed.put([Binding.model_validate(box.binding(is_pod=True) | ending)])
    shell = box.tool(f"cat notes-{box.index}.txt")
    box.read(shell, DECOY if not box.index % 100 else f"notes-{box.index}.txt")
    box.exit(shell)
    give(feed, lines_of(box))


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def state_mib(folder: Path) -> float:
    return sum(path.stat().st_size for name in ("home", "engine") for path in (folder / name).rglob("*")) / 2**20


def held(metrics: Metrics, policy: PolicyService) -> str:
    series = [line for line in metrics.prometheus_text().decode().splitlines() if line.startswith("sandlatch_state_")]
    sizes = {line.split('kind="')[1].split('"')[0]: int(float(line.split()[-1])) for line in series}
    sizes["policy_rows"] = sum(map(len, policy.engine.state.tables()))
    sizes["python_blocks"] = sys.getallocatedblocks()
    return " ".join(f"{kind}={size}" for kind, size in sizes.items() if size)


async def cost(folder: Path) -> None:
    """The CPU time of every thread, from a line to the lake."""
    now_ns = time.time_ns()
    records = list(SimulatedFleet(200, 40_000, sensors=["tetragon"], start_ns=now_ns, span_ns=MINUTE).records())
    lines = [record for record in records if record.sensor == "tetragon"]
    spent_s = {"on arrival": 0.0, "settling and storing": 0.0}
    with patch("time.time_ns", lambda: now_ns):
        async with engine_in(folder) as (engine, feed, _, lake, _):
            feed.put(Binding.model_validate(json.loads(each.data)) for each in records if each.sensor == "bindings")
            moments.preload()
            tune_garbage_collector()
            writing = asyncio.create_task(lake.run())
            for start in range(0, len(lines) + 1, 4000):
                batch, began_s = lines[start : start + 4000], time.process_time()
                now_ns = batch[-1].time_ns if batch else now_ns + HOUR
                give(feed, [record.data for record in batch])
                spent_s["on arrival"] += (arrived_s := time.process_time()) - began_s
                await engine.tick()
                spent_s["settling and storing"] += time.process_time() - arrived_s
            writing.cancel()
    for part, seconds in spent_s.items():
        print(f"{part}: {seconds / len(lines) * 1e6:.0f} us an event")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["flood", "soak", "cost"])
    parser.add_argument("--burst", type=int, default=2000, help="records that the flooder writes at once")
    parser.add_argument("--runner", choices=["embedded", "flink"], default="embedded", help="for a flood")
    parser.add_argument("--workloads", type=int, default=100_000)
    parser.add_argument("--no-until", action="store_true", help="the launcher never says that a workload has ended")
    arguments = parser.parse_args()
    if arguments.what == "flood":
        flood(arguments.burst, on_flink=arguments.runner == "flink")
        return
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "soak":
            asyncio.run(soak(Path(folder), arguments.workloads, until=not arguments.no_until))
        else:
            asyncio.run(cost(Path(folder)))


if __name__ == "__main__":
    main()
