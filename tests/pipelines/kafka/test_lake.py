import threading

import pytest

from sandlatch.lake.reader import Lake
from sandlatch.lake.writer import LakeWriter
from sandlatch.pipelines.kafka.connection import Connection
from sandlatch.pipelines.kafka.lake import write_lake
from sandlatch.pipelines.kafka.reader import Reader
from sandlatch.pipelines.kafka.sender import Sender
from sandlatch.pipelines.kafka.topics import Topic
from sandlatch.pipelines.kafka.wire import Message
from sandlatch.schemas.config.lake import LakeConfig
from sandlatch.schemas.event import encode
from tests.support.lakes import event, finding

pytestmark = pytest.mark.services


class CrashError(Exception):
    pass


def crash(*_):
    raise CrashError


class Counting(LakeWriter):
    """Stops the service once it has been given a number of records."""

    def __init__(self, location, expected):
        super().__init__(location, LakeConfig())
        self.expected, self.given, self.enough = expected, 0, threading.Event()

    def add(self, record):
        super().add(record)
        self.given += 1
        if self.given >= self.expected:
            self.enough.set()


@pytest.mark.parametrize("step", [(LakeWriter, "flush"), (Reader, "commit")], ids=lambda step: f"before {step[1]}")
def test_a_writer_that_crashes_loses_and_repeats_nothing(kafka, tmp_path, monkeypatch, step):
    connection, events = Connection.of(kafka), [event(second) for second in range(50)]

    def send(*values, topic=Topic.ATTRIBUTED):
        assert not Sender(connection, 30).send([Message(topic, value[-60:], value) for value in values])

    def run(expected):
        lake = Counting(tmp_path, expected)
        write_lake(connection, lake, lake.enough, flush_every_s=600)
        return lake.given

    send(*map(encode, events[:40]), b"not an event")
    send(encode(finding(events[:1])), topic=Topic.FINDINGS)
    with monkeypatch.context() as patch:
        patch.setattr(*step, crash)
        with pytest.raises(CrashError):
            run(42)
    assert run(42) == 42
    send(*map(encode, events[40:]))
    assert run(10) == 10, "what was committed is not read again"

    files = [str(path) for path in tmp_path.glob("events/date=*/*.parquet")]
    lake = Lake(tmp_path)
    stored = lake.column("SELECT uid FROM read_parquet($files) ORDER BY time_ns", files=files)
    assert stored == [each.metadata.uid for each in events]
    assert lake.column("SELECT count(*) FROM findings UNION ALL SELECT count(*) FROM rejects") == [1, 1]
