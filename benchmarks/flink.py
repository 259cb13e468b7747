"""What an event costs on Kafka and Flink, the greatest load that the job sustains, and its latency at half of that.

    .venv-flink/bin/python -m benchmarks.flink        # Linux; about three minutes

The input is a simulated Kubernetes fleet, normalised beforehand and played in laps under new times and uids. The
broker, the sender and Flink share this machine, which limits the load. Only Flink's processes count as CPU.

| Events for each CPU second | Parses and redacts | Early lane | Settles | Recovery state | Lake | Policy engine |
|----------------------------|--------------------|------------|---------|----------------|------|---------------|
| Flink                      | no                 | yes        | yes     | yes            | no   | no            |
| Embedded `replay`          | yes                | no         | yes     | no             | yes  | no            |
| Embedded `run`             | yes                | yes        | yes     | yes            | yes  | yes           |

`parsing` is that step alone, which on Kafka the connectors pay for. `flink_with_parsing` adds it to Flink's cost.
"""

import argparse
import json
import os
import re
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import httpx

from sandlatch.connectors.files import plan, read_part
from sandlatch.detections.rules import load_rules
from sandlatch.engine.attribute import AttributeStage
from sandlatch.kafka.connection import KafkaConnection
from sandlatch.kafka.processes import Child
from sandlatch.kafka.publisher import Publisher
from sandlatch.kafka.reader import Reader
from sandlatch.kafka.topics import Topic
from sandlatch.lab.services import Services, local_pipeline
from sandlatch.lab.simulate import SimulatedFleet
from sandlatch.pipelines.flink.rest import Job
from sandlatch.pipelines.replay import replay
from sandlatch.schemas.binding import Binding, Sighting
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event, decode_event, encode
from sandlatch.schemas.findings import PolicyUpdate
from sandlatch.schemas.times import MILLISECOND, SECOND
from sandlatch.service.outlet import PUBLISH_EVERY_S

WORKLOADS = 1000
ATTACKS = ("key-upload", "socket-shell") * 150
"""Each in a workload of its own, besides the ordinary ones."""
RECORDS = 60_000
LATENESS_S = 16
"""Under half the default, so that settling starts sooner. It also writes each state twice as often."""
WARM_UP_S = LATENESS_S + 3
MEASURED_S = 2 * LATENESS_S
"""A whole swing of the load, which echoes after one lateness. It also holds the end of a model window."""
FIRST_RATE, LEAST_RATE = 2000, 100
BACKLOG_S = 1.5


class Traffic(NamedTuple):
    bindings: list[Binding | Sighting]
    ordinary: list[bytes]
    attackers: list[bytes]
    parsed_a_cpu_s: float


class Sample(NamedTuple):
    time_s: float
    cpu_s: float
    events: float
    """Half for each that has arrived and half for each that has settled, as the two cost about the same."""


def write_fleet(folder: Path) -> SimulatedFleet:
    """Its sandboxes all start together, and its records are dated ahead, so that a live run does not find them late."""
    start_ns = time.time_ns() + 3600 * SECOND
    fleet = SimulatedFleet(WORKLOADS + len(ATTACKS), RECORDS, attacks=ATTACKS, start_ns=start_ns, span_ns=10 * SECOND)
    fleet.write(folder)
    return fleet


def traffic_of(fleet: SimulatedFleet, folder: Path) -> Traffic:
    started_s, stage, bindings, events = time.process_time(), AttributeStage(), [], []
    for part in plan([folder]).parts:
        for record in read_part(part, Config().redaction):
            if isinstance(record, Event):
                events.append((record.unmapped.time_ns, record.unmapped.ids, encode(record)))
            elif isinstance(record, Binding):
                bindings.append(record.model_copy(update={"from_ns": None, "until_ns": None}))
            elif isinstance(record, Sighting):
                bindings.append(record)
    traffic = Traffic(bindings, [], [], len(events) / (time.process_time() - started_s))
    for line in bindings:
        stage.bind(line)
    attackers = {planted.workload for planted in fleet.truth()}
    for time_ns, ids, line in sorted(events, key=lambda each: each[0]):
        (traffic.attackers if stage.attribute(ids, time_ns).workload in attackers else traffic.ordinary).append(line)
    return traffic


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def embedded_replay(folder: Path, lake: Path) -> float:
    """Events for each CPU second, without start-up."""
    config = Config()
    parts, rules, started_s = plan([folder]).parts, load_rules(config.rules), time.process_time()
    return replay(parts, str(lake), config, rules, lambda *_: None).events / (time.process_time() - started_s)


def embedded_run(folder: Path, work: Path, events: int) -> float:
    """Events for each CPU second of `sandlatch run`, from when it is ready until it has read the files and drained."""
    bindings = folder / "bindings.jsonl"
    sensors = [str(path) for path in folder.glob("*.json*") if path != bindings and path.name != "truth.json"]
    sources = [{"type": "bindings_file", "paths": [str(bindings)]}, {"type": "file", "paths": sensors}]
    config = work / "run.json"
    config.write_text(json.dumps({"sources": sources, "server": {"listen": "127.0.0.1:0"}, "lake": {"location": "b"}}))
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = Child("sandlatch run", [sys.executable, "-m", "sandlatch", "run", "--config", str(config)], work / "run.log")
    try:
        run.wait_until(lambda: "ready on" in run.log.read_text())
        before_s += cpu_s(run.pid)
        url = re.findall(r"ready on (\S+)", run.log.read_text())[0]

        def has_read_all() -> bool:
            time.sleep(1)
            text = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
            return sum(map(float, re.findall(r"^sandlatch_source_events\S* (\S+)$", text, re.MULTILINE))) >= events

        run.wait_until(has_read_all)
    finally:
        run.stop()
    return events / (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s)


class Load:
    """Each event is dated when it was due, not when it left, so a stall anywhere counts as latency."""

    def __init__(self, services: Services, job: Job, publisher: Publisher, traffic: Traffic) -> None:
        self.services, self.job, self.traffic = services, job, traffic
        self.rate, self.sent = float(FIRST_RATE), 0
        self.ordinary = cycle(traffic.ordinary)
        self._publisher = publisher

    def send(self, lines: Iterator[bytes], seconds: float) -> None:
        """At `rate`, which another thread may change."""
        due_ns = time.time_ns()
        end_ns = due_ns + seconds * SECOND
        while due_ns < end_ns:
            events = [*map(decode_event, islice(lines, max(round(self.rate * PUBLISH_EVERY_S), 1)))]
            for event in events:
                due_ns += round(SECOND / self.rate)
                event.unmapped.time_ns, event.time = due_ns, due_ns // MILLISECOND
                event.metadata.uid = f"{event.metadata.uid[:16]}{due_ns:016x}"
            time.sleep(max(due_ns - time.time_ns(), 0) / SECOND)
            self._publisher.publish(*events)
            self.sent += len(events)

    def sample(self, counters: Counter[str]) -> Sample:
        flink_s = sum(cpu_s(child.pid) for child in self.services.cluster.processes)
        return Sample(time.monotonic(), flink_s, (counters["events"] + counters["settled"]) / 2)


def greatest_load(load: Load) -> dict[str, float]:
    """Steer the rate so that the job always has a short backlog, and see what it gets through."""
    samples, sent, judged, pace = [], 0, 0, load.rate
    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(load.send, load.ordinary, WARM_UP_S + MEASURED_S)
        while not sending.done():
            counters = load.job.counters()  # as of the previous request, which is what made Flink fetch them
            samples.append(load.sample(counters))
            pace += (counters["events"] - judged - pace) / 3
            excess_s = (sent - counters["events"]) / max(pace, 1) - BACKLOG_S
            sent, judged = load.sent, counters["events"]
            load.rate = load.rate * 1.1 if excess_s < 0 else max(pace * max(1 - excess_s / 8, 0.7), LEAST_RATE)
            time.sleep(1 - (time.monotonic() - samples[0].time_s) % 1)
        sending.result()
    last = samples[-1]
    first = next(sample for sample in samples if sample.time_s >= last.time_s - MEASURED_S)
    events = last.events - first.events
    return {
        "events_a_second": events / (last.time_s - first.time_s),
        "events_a_cpu_second": events / (last.cpu_s - first.cpu_s),
    }


def latency(load: Load, rate: float) -> dict[str, float]:
    """From an event to its policy update being read from the topic, with one event in three an attacker's."""
    load.rate = rate
    arrivals: list[tuple[int, int]] = []
    stop = threading.Event()

    def listen() -> None:
        with Reader(KafkaConnection.of(load.services.kafka), [Topic.UPDATES]) as reader:
            while not stop.is_set():
                updates = [record.unmapped for record in reader.read(0.1) if isinstance(record, PolicyUpdate)]
                arrivals.extend((update.time_ns, time.time_ns()) for update in updates if update.provisional)

    with ThreadPoolExecutor(1) as listener:
        listening = listener.submit(listen)
        try:
            load.send(load.ordinary, WARM_UP_S)
            start_ns, sent, first = time.time_ns(), load.sent, load.sample(Counter())
            load.send(_mixed(load.ordinary, load.traffic.attackers), MEASURED_S)
            events, last = load.sent - sent, load.sample(Counter())
            while load.job.counters()["events"] < load.sent and not load.job.failures():  # the slowest count too
                time.sleep(0.6)
        finally:
            stop.set()
        listening.result()
    delays_ms = [(read_ns - due_ns) / MILLISECOND for due_ns, read_ns in arrivals if due_ns >= start_ns]
    percentiles = statistics.quantiles(delays_ms, n=100, method="inclusive")
    return {
        "events_a_second": rate,
        "events_a_cpu_second": events / (last.cpu_s - first.cpu_s),
        "updates": len(delays_ms),
        "p50_ms": percentiles[49],
        "p99_ms": percentiles[98],
        "max_ms": max(delays_ms),
    }


def _mixed(ordinary: Iterator[bytes], attackers: Sequence[bytes]) -> Iterator[bytes]:
    for line in attackers:
        yield from (line, next(ordinary), next(ordinary))
    yield from ordinary


def on_flink(traffic: Traffic, parallelism: int) -> dict[str, dict[str, float]]:
    config = Config.model_validate({"detection": {"lateness": LATENESS_S}, "flink": {"parallelism": parallelism}})
    with local_pipeline(config) as (services, job), Publisher(services.kafka, "benchmark") as publisher:
        publisher.publish(*traffic.bindings)
        publisher.mark().result()
        load = Load(services, job, publisher, traffic)
        greatest = greatest_load(load)
        half = latency(load, greatest["events_a_second"] / 2)
        if failures := job.failures():
            raise SystemExit(f"the job restarted, so the figures mean nothing: {failures[0]}")
        return {"greatest_load": greatest, "half_load": half}


def measure(parallelism: int = 2) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory(prefix="sandlatch-benchmark-") as name:
        work = Path(name)
        os.environ["SANDLATCH_HOME"] = str(work / "home")
        folder = work / "fleet"
        traffic = traffic_of(write_fleet(folder), folder)
        results = on_flink(traffic, parallelism)
        flink = results["greatest_load"]["events_a_cpu_second"]
        results["events_a_cpu_second"] = {
            "flink": flink,
            "parsing": traffic.parsed_a_cpu_s,
            "flink_with_parsing": 1 / (1 / flink + 1 / traffic.parsed_a_cpu_s),
            "embedded_replay": embedded_replay(folder, work / "a"),
            "embedded_run": embedded_run(folder, work, len(traffic.ordinary) + len(traffic.attackers)),
        }
    return {part: {name: round(value) for name, value in figures.items()} for part, figures in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parallelism", type=int, default=2, help="TaskManagers")
    print(json.dumps(measure(parser.parse_args().parallelism), indent=2))


if __name__ == "__main__":
    main()
