"""What crosses between Python and Java. It is all bytes, since each value that crosses has a price."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from pyflink.common import Row
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import OutputTag
from pyflink.datastream.state import ListStateDescriptor, ValueStateDescriptor

from sandlatch.pipelines.flink.plan import Plan
from sandlatch.pipelines.kafka.wire import Message, Record, batched, message_of
from sandlatch.schemas.event import Event
from sandlatch.schemas.objects import Shape
from sandlatch.schemas.scope import Scope
from sandlatch.schemas.uids import uid_of_bytes

# Only the names matter here. The graph declares their types.
PUBLISHED = OutputTag("published")
WAITING = OutputTag("waiting")
WINDOWS = OutputTag("windows")


class Arrivals(Shape):
    """Events that shared a Kafka record and have the same key."""

    version: int
    arrival_ms: int
    events: list[tuple[Event, Scope]]


decode_arrivals = msgspec.msgpack.Decoder(Arrivals).decode


def keyed_row(key: str, payload: bytes) -> Row:
    """Flink gets a digest, since a key is text of any length that a workload may have chosen."""
    return Row(uid_of_bytes(key.encode()), payload)


def topic_rows(plan: Plan, messages: Iterable[Message]) -> Iterator[Row]:
    for topic, key, value in batched(messages):
        yield Row(topic.named(plan.connection.config), key, value)


def published_rows(plan: Plan, records: Iterable[Record]) -> Iterator[Row]:
    return topic_rows(plan, (message_of(record, plan.connection.config.max_record_size) for record in records))


class _Bytes(TypeInformation):  # type: ignore[misc]
    """State of a type that PyFlink does not know is passed to Java untouched, and stored as a byte array.

    It would turn its own byte array type into a tuple of integers, and pickle any other.
    """


def value_state(runtime: Any, name: str) -> Any:
    return runtime.get_state(ValueStateDescriptor(name, _Bytes()))


def list_state(runtime: Any, name: str) -> Any:
    return runtime.get_list_state(ListStateDescriptor(name, _Bytes()))
