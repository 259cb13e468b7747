"""Small inputs for the front of the connectors, and a short way through the normaliser."""

import io
import json

from sandlatch.connectors.normalizer import Normalizer
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.event import Event
from sandlatch.schemas.reject import Reject

# Put together here, so that secret scanners do not take the tests for a leak.
GITHUB_TOKEN = "ghp" + "_" + "a1B2c3D4e5" * 3 + "F6g7H8"


def exec_record(number=1, arguments="-la", binary="/usr/bin/ls"):
    """One of Tetragon's."""
    time = f"2026-03-01T10:00:00.{number:09d}Z"
    pod = {"namespace": "evals", "name": "sbx-1", "container": {"id": "containerd://" + "ab" * 32, "name": "main"}}
    process = {"exec_id": f"exec-{number}", "pid": 100 + number, "uid": 0, "cwd": "/work", "binary": binary}
    process |= {"arguments": arguments, "start_time": time, "pod": pod, "docker": "ab" * 15}
    return {"process_exec": {"process": process}, "node_name": "node-1", "time": time}


def as_line(record):
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode()


def as_lines(records):
    return b"".join(as_line(record) + b"\n" for record in records)


def only(kind, outputs):
    return [output for output in outputs if isinstance(output, kind)]


def normalized(data, **settings):
    """The events and the rejects."""
    outputs = list(Normalizer(RedactionConfig(**settings)).read(io.BytesIO(data), "input"))
    return only(Event, outputs), only(Reject, outputs)
