"""Kafka and Flink, as benchmarks/flink.py measures them."""

import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed.bench import Bench, Row, UnavailableError, at_least, at_most
from sandlatch.schemas.errors import SandlatchError

_ROOT = Path(__file__).resolve().parents[2]


def flink(bench: Bench) -> Iterator[Row]:
    """A mixed fleet through Kafka and Flink, with the built-in rules. It takes about three minutes."""
    python = Path(sys.executable) if find_spec("pyflink") else _ROOT / ".venv-flink/bin/python"
    if not python.exists():
        raise UnavailableError("needs the flink extra, in this environment or in .venv-flink")
    if bench.scale < 1:
        raise UnavailableError("a steady state cannot be scaled down")
    result = subprocess.run([python, "-m", "benchmarks.flink"], cwd=_ROOT, capture_output=True, text=True)
    if result.returncode:
        raise SandlatchError(result.stderr[-2000:])
    figures = json.loads(result.stdout)
    each_cpu_s, half = figures["events_a_cpu_second"], figures["half_load"]
    for name, events in each_cpu_s.items():
        yield Row(f"for each CPU second: {name.replace('_', ' ')}", events, "events")
    on_flink = each_cpu_s["flink"]
    yield Row("Flink against the embedded `run`", on_flink / each_cpu_s["embedded_run"], "times", at_least(0.5))
    yield Row("Flink against the embedded `replay`", on_flink / each_cpu_s["embedded_replay"], "times")
    yield Row("greatest sustained load", figures["greatest_load"]["events_a_second"], "events/s")
    yield Row(f"event to policy update at half of it, p50 of {half['updates']}", half["p50_ms"], "ms")
    yield Row("event to policy update, p99", half["p99_ms"], "ms", at_most(250))
    yield Row("event to policy update, slowest", half["max_ms"], "ms")
