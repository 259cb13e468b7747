import gzip
import json
import os

import pytest

from sandlatch.connectors.files import plan, read_part
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.reject import Reject
from tests.support.inputs import as_lines, exec_record, only
from tests.support.world import LIVE

RECORDS = [exec_record(number) for number in range(60)]
LINES = as_lines(RECORDS)


def read(parts, progress=None):
    return [output for part in parts for output in read_part(part, RedactionConfig(), progress)]


def test_parts_give_what_the_whole_file_gives(tmp_path):
    path = tmp_path / "log"
    pretty = json.dumps(RECORDS, indent=0).encode()
    path.write_bytes(LINES + b"junk\n\n" + pretty + b"\n" + LINES + b'{"cut":')
    parts, steps = plan([path], part_bytes=3000).parts, []
    whole, split = read(plan([path]).parts), read(parts, steps.append)
    assert len(parts) > 10
    assert encode(only(Event | Reject, split)) == encode(only(Event | Reject, whole))
    assert only(Reject, split)[0].position == "line 61"
    assert sum(steps) == sum(part.size for part in parts) == path.stat().st_size


def test_compressed_and_stateful_formats_are_not_cut(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(LINES, 0))
    paths = [tmp_path / "a", LIVE / "gateway.otlp.json", LIVE / "key-upload.seccheck"]
    assert len(plan(paths, part_bytes=1000).parts) == 3


def test_a_folder_is_read_recursively_and_the_rest_is_named(tmp_path):
    others = {
        "README.md": b"# Example\n" + LINES,
        "empty": b"",
        "a.json": b'{"a": 1}',
        "b": b"PAR1" + bytes(range(256)),
    }
    (tmp_path / "deep").mkdir()
    for name, data in {**others, "deep/log.md": LINES, "noisy": b"junk\n" * 50 + LINES}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    parts, skipped = plan([tmp_path])
    assert [part.path for part in parts] == [str(tmp_path / "deep/log.md"), str(tmp_path / "noisy")]
    assert {line.partition(":")[0] for line in skipped} == {str(tmp_path / name) for name in [*others, "loop", "pipe"]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no records"),
        (b"some notes\n", "sandlatch reads Tetragon"),
        (b'{"binding": 1, "workload": "w", "form": 1}', "line 1: unknown key 'form'; did you mean 'from'"),
        (b'{"binding": 1, "workload": "w", "traces": "token=abc123"}', "token=REDACTED_"),
    ],
)
def test_a_named_file_with_nothing_readable_is_refused(tmp_path, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(SandlatchError, match=message):
        plan([tmp_path / "a"])


def test_a_capture_of_no_packets_is_readable(tmp_path):
    (tmp_path / "a").write_bytes((LIVE / "key-upload.pcap").read_bytes()[:24])
    assert read(plan([tmp_path / "a"]).parts) == []


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), ("", "no telemetry here")])
def test_a_missing_path_or_an_empty_folder_is_refused(tmp_path, name, message):
    with pytest.raises(SandlatchError, match=message):
        plan([tmp_path / name])
