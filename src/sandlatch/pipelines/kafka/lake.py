"""The service that writes the lake from the topics."""

import threading
import time

from sandlatch.lake.writer import LakeWriter
from sandlatch.pipelines.kafka.connection import Connection
from sandlatch.pipelines.kafka.reader import Reader
from sandlatch.pipelines.kafka.topics import Topic, create_topics
from sandlatch.pipelines.kafka.wire import Record
from sandlatch.schemas.binding import Sighting

STORED = tuple(topic for topic in Topic if topic is not Topic.EVENTS)
"""Events are stored once they have settled, with their final tags."""
FLUSH_EVERY_S = 10.0
_GROUP = "lake"
_POLL_S = 0.2


def write_lake(
    connection: Connection, lake: LakeWriter, stop: threading.Event, flush_every_s: float = FLUSH_EVERY_S
) -> None:
    """Run until `stop` is set. Several may run at once, and they share the partitions."""
    create_topics(connection)
    with Reader(connection, STORED, _GROUP) as reader:
        while not stop.is_set():
            due = time.monotonic() + flush_every_s
            while time.monotonic() < due and not stop.is_set():
                for record in reader.read(_POLL_S):
                    store(lake, record)
            # 1. Flush. 2. Commit. After a crash between them the records come again, and the lake skips what it holds.
            lake.flush()
            reader.commit()


def store(lake: LakeWriter, record: Record) -> None:
    if not isinstance(record, Sighting):
        lake.add(record)
