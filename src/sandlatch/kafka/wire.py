"""How records are written to topics and read back. A Kafka value holds any number of JSON lines of one key."""

import re
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import ValidationError

from sandlatch.kafka.topics import UNSETTLED, Topic
from sandlatch.schemas.binding import SIGHTING_VERSION, Binding, Sighting
from sandlatch.schemas.config.kafka import KafkaConfig
from sandlatch.schemas.destinations import Destination
from sandlatch.schemas.errors import BadRecordError
from sandlatch.schemas.event import Event, encode
from sandlatch.schemas.event_runs import EventRun, Events, coalesced, decode_events, decode_run
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate, decode_finding, decode_incident, decode_update
from sandlatch.schemas.notices import NOTICE_VERSION, Additions, Overflow
from sandlatch.schemas.policy import Ack, Decision, Lease, decode_ack, decode_decision, decode_lease
from sandlatch.schemas.reject import REJECT_VERSION, Reject, decode_reject
from sandlatch.schemas.times import checked_time
from sandlatch.schemas.typed import problems
from sandlatch.schemas.uids import uid_of_bytes

Notice = Sighting | Overflow | Additions
"""The records that the lake does not store."""
Record = Event | EventRun | Binding | Reject | Finding | Incident | PolicyUpdate | Decision | Lease | Ack | Notice

T = TypeVar("T")

BATCH_BYTES = 512 << 10
"""The size limit of a value that holds several lines."""
OVERFLOW_BATCH_BYTES = 16 << 10
"""The same on `overflow`. It is small because other sandboxes' events wait while the job processes a value."""
MAX_KEY_BYTES = 1024

_HOST = socket.gethostname()
_QUOTED = re.compile(r"""'.*'|".*\"""", re.DOTALL)


class KafkaMessage(NamedTuple):
    topic: Topic
    key: bytes
    value: bytes


def message_of(record: Record, max_bytes: int) -> KafkaMessage:
    """Encode a record for its topic. One that is too large for the broker becomes a reject."""
    value = record.encode() if isinstance(record, Binding) else encode(record)
    topic, key = _topic_and_key(record, value)
    return size_checked(KafkaMessage(topic, key_of(key), value), max_bytes)


def in_format(records: Iterable[T], config: KafkaConfig) -> Iterable[T | Events]:
    """The records as the topics may hold them: with runs expanded or, if the configuration asks for them, joined."""
    if config.event_format > 1:
        return coalesced(records)
    return (each for record in records for each in (record.events() if isinstance(record, EventRun) else [record]))


def count_records(value: bytes) -> int:
    """How many records a value holds, with each event of a run as one."""
    return sum(decode_run(line).size if line.startswith(b"[") else 1 for line in value.split(b"\n"))


def size_checked(message: KafkaMessage, max_bytes: int) -> KafkaMessage:
    if len(message.value) <= max_bytes:
        return message
    reason = f"{len(message.value):,} bytes is more than kafka.max_record_size, {max_bytes:,}"
    return message_of(reject_of(message.topic, "one record", message.value, reason), max_bytes)


def key_of(name: str | None) -> bytes:
    return (name or "").encode(errors="replace")[:MAX_KEY_BYTES]


def _topic_and_key(record: Record, value: bytes) -> tuple[Topic, str | None]:
    match record:
        case Event():  # by machine, so that a sandbox's system calls and its packets stay in order
            return Topic.EVENTS, record.unmapped.ids.node or _HOST
        case EventRun():
            return Topic.EVENTS, record.header.ids.node or _HOST
        case Overflow():
            return Topic.EVENTS, record.ids.node or _HOST
        case Additions():
            return Topic.ALLOWLISTS, "all"
        case Binding() | Sighting():  # lines add to each other, so compaction may drop only an exact repeat
            return Topic.BINDINGS, uid_of_bytes(value)
        case Finding():
            return Topic.FINDINGS, record.metadata.tag("workload")
        case Incident():
            return Topic.INCIDENTS, record.metadata.uid
        case PolicyUpdate():
            return Topic.UPDATES, record.metadata.tag("workload")
        case Decision():
            return Topic.DECISIONS, record.workload
        case Lease():
            return Topic.LEASES, record.uid
        case Ack():
            return Topic.ACKS, record.lease
        case Reject():
            return Topic.REJECTS, record.file


def batched(messages: Iterable[KafkaMessage]) -> list[KafkaMessage]:
    """Join the events of each key into few values, in order. Other records stay one to a value."""
    groups: list[tuple[Topic, bytes, list[bytes]]] = []
    open_batches: dict[tuple[Topic, bytes], tuple[list[bytes], int]] = {}
    for topic, key, value in messages:
        lines, size = open_batches.get((topic, key), ([], BATCH_BYTES))
        if size + len(value) >= (OVERFLOW_BATCH_BYTES if topic is Topic.OVERFLOW else BATCH_BYTES):
            lines, size = [], 0
            groups.append((topic, key, lines))
        lines.append(value)
        if topic in UNSETTLED or topic is Topic.ATTRIBUTED:
            open_batches[topic, key] = lines, size + len(value) + 1
    return [KafkaMessage(topic, key, b"\n".join(lines)) for topic, key, lines in groups]


def lines_of(value: bytes) -> list[bytes]:
    """Split a value into its records. One that another producer has pretty-printed stays whole."""
    if value.startswith((b"{\n", b"{\r\n")):
        return [value]
    return [line for line in value.split(b"\n") if line and not line.isspace()]


def records_of(topic: Topic, value: bytes, position: str) -> Iterator[Record]:
    """Decode a value, with a reject in the place of each line that cannot be read."""
    decode = _DECODERS[topic]
    for line in lines_of(value):
        try:
            yield decode(line)
        except ValidationError as error:
            yield reject_of(topic, position, line, "; ".join(problems(error)))
        except (ValueError, msgspec.DecodeError, OverflowError, RecursionError) as error:
            yield reject_of(topic, position, line, str(error))


def reject_of(topic: Topic, position: str, line: bytes, reason: str) -> Reject:
    """The reject of a line. The line may hold a secret, so none of it is copied, not even what the reason quotes."""
    reason = _QUOTED.sub("the value", reason[:1000])[:300]
    return Reject(REJECT_VERSION, uid_of_bytes(topic.encode() + line), f"topic {topic}", position, reason, "")


def _event(line: bytes) -> Events:
    if isinstance(event := decode_events(line), EventRun):
        return event
    checked_time(event.unmapped.time_ns)
    if not event.metadata.uid:
        raise BadRecordError("metadata.uid is empty")
    return event


def _raw_event(line: bytes) -> Events:
    if isinstance(event := _event(line), EventRun):
        # The engine sets the tags. Until then, a run's own would be copied with each of its events.
        return event.with_header(tags=()) if event.header.tags else event
    msgspec.msgpack.encode(event)  # the engine's state is msgpack, which has no integer beyond 64 bits
    return event


def _event_or_overflow(line: bytes) -> Events | Overflow:
    if not line.startswith(b'{"diversion"'):
        return _raw_event(line)
    notice = msgspec.json.decode(line, type=Overflow)
    _check_version("notice", notice.diversion, NOTICE_VERSION)
    checked_time(notice.time_ns)
    return notice


def _additions(line: bytes) -> Additions:
    additions = msgspec.json.decode(line, type=Additions)
    _check_version("notice", additions.additions, NOTICE_VERSION)
    for destinations in additions.cohorts.values():
        for destination in destinations:
            Destination.parse(destination)
    return additions


def _check_version(kind: str, version: object, supported: int) -> None:
    if version != supported:
        raise BadRecordError(f"this release reads only {kind} format {supported}; upgrade sandlatch")


def _binding(line: bytes) -> Binding | Sighting:
    fields: Any = msgspec.json.decode(line)
    if not isinstance(fields, dict) or "sighting" not in fields:
        return Binding.model_validate(fields)
    _check_version("sighting", fields["sighting"], SIGHTING_VERSION)
    return msgspec.convert(fields, Sighting)


_DECODERS: dict[Topic, Callable[[bytes], Record]] = {
    Topic.EVENTS: _event_or_overflow,
    Topic.OVERFLOW: _raw_event,
    Topic.ALLOWLISTS: _additions,
    Topic.BINDINGS: _binding,
    Topic.ATTRIBUTED: _event,
    Topic.FINDINGS: decode_finding,
    Topic.INCIDENTS: decode_incident,
    Topic.UPDATES: decode_update,
    Topic.DECISIONS: decode_decision,
    Topic.LEASES: decode_lease,
    Topic.ACKS: decode_ack,
    Topic.REJECTS: decode_reject,
}
