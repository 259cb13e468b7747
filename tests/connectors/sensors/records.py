"""Builders for the JSON sensors' records, and a check of chosen fields."""

from sandlatch.connectors.sensors import MAPPERS
from tests.support.ocsf import assert_valid

TIME = "2026-09-21T14:13:20.123456789Z"
CONTAINER = "ab12" * 16
TRACE, SPAN = "1f" * 16, "2e" * 8
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"

POD = {
    "namespace": "evals",
    "name": "box",
    "uid": "pod-1",
    "container": {"id": f"containerd://{CONTAINER}", "name": "main", "image": {"name": "agent:1"}},
}
PROCESS = {"exec_id": "child", "parent_exec_id": "shell", "pid": 7, "uid": 0, "cwd": "/work", "binary": "/bin/cat"}


def tetragon(what, process=None, **body):
    subject = PROCESS | {"pod": POD} | (process or {})
    return {f"process_{what}": {"process": subject, **body}, "node_name": "node-1", "time": TIME}


def kprobe(function, *args, **body):
    return tetragon("kprobe", function_name=function, args=list(args), **body)


def hubble(flags="", *, reply=False, **flow):
    """A packet of the connection from the pod evals/box to 192.0.2.9:443."""
    ends = [("10.0.0.5", 40000, {"namespace": "evals", "pod_name": "box"}), ("192.0.2.9", 443, {})]
    (source, source_port, sender), (destination, port, receiver) = reversed(ends) if reply else ends
    tcp = {"source_port": source_port, "destination_port": port, "flags": dict.fromkeys(flags.split(), True)}
    packet = {"IP": {"source": source, "destination": destination}, "l4": {"TCP": tcp}, "is_reply": reply}
    known = {"time": TIME, "verdict": "FORWARDED", "source": sender, "destination": receiver}
    return {"flow": known | packet | flow, "node_name": "east/node-1", "time": TIME}


def falco(fields, **alert):
    known = {"container.id": CONTAINER[:12], "proc.pid": 7, "proc.name": "cat"}
    common = {"rule": "A rule", "priority": "Warning", "time": TIME, "hostname": "node-1", "source": "syscall"}
    return common | {"output_fields": known | fields} | alert


def mapper_for(record):
    (mapper,) = [mapper for make in MAPPERS if (mapper := make()).recognises(record)]
    return mapper


def mapped(record, mapper=None):
    (draft,) = (mapper or mapper_for(record)).map(record)
    return assert_valid(draft.event)


def picked(event, paths):
    """The value at each dotted path, or None. A path that starts with a dot is under `unmapped`."""

    def at(path):
        value = event
        for key in (f"unmapped{path}" if path[0] == "." else path).split("."):
            value = value.get(key) if value is not None else None
        return value

    return {path: at(path) for path in paths}
