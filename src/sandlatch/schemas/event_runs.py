"""Runs: a process's consecutive system calls, as columns.

Most of what a sandbox reports is one process opening one file after another. Such events differ only in their time,
their uid and their call, so a run holds the rest once. It is only another form of the same events: `events` gives them
back exactly, and whoever does not know the form calls `expanded`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import ge
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from sandlatch.schemas.cache import Cache
from sandlatch.schemas.errors import BadRecordError
from sandlatch.schemas.event import Class, Detail, Event, Ids, Kind, decode_event, encode
from sandlatch.schemas.objects import OCSF_VERSION, Actor, Device, Kernel, Metadata, Product, Shape, Tag, file_at
from sandlatch.schemas.times import MILLISECOND, SECOND, checked_time

T = TypeVar("T")

EVENT_RUN_VERSION = 1
MAX_RUN_EVENTS = 512
MAX_RUN_NS = SECOND
MAX_CALL_BYTES, MAX_HEADER_BYTES = 1536, 8192
"""As JSON, and without tags. Calls are cached, a header is repeated in each row, and a run must fit a Kafka record."""
MAX_CACHED_CALLS, MAX_CACHED_HEADERS = 32_768, 1024
_EVENTS_A_WEIGHT = 16

_KINDS = frozenset({Kind.FILE, Kind.KERNEL, Kind.SOCKET})
_EXTRA_TYPES = frozenset({int, str})
_PROFILES = ("host", "container", "security_control")
_KERNEL_CLASS, _SYSTEM_CALL = int(Class.KERNEL), 2
_OcsfId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Call(msgspec.Struct, frozen=True, array_like=True, cache_hash=True, omit_defaults=True, gc=False):
    """What an event says, apart from who did it and when. Calls recur, so each stage remembers what it made of one."""

    kind: Kind
    class_uid: _OcsfId
    activity_id: _OcsfId
    syscall: str
    status_id: _OcsfId | None
    status_detail: str | None = None
    path: str | None = None
    access: str | None = None
    fd: int | None = None
    fd_path: str | None = None
    activity_name: str | None = None
    extra: tuple[tuple[str, int | str], ...] = ()


class RunHeader(Shape):
    """What the events of a run share. Runs share headers too, so nothing may change one."""

    product: Product
    ids: Ids
    device: Device
    actor: Actor
    tags: Sequence[Tag] = ()
    late: bool = False

    def event(self, call: Call, time_ns: int, uid: str) -> Event:
        class_uid, activity_id, path = call.class_uid, call.activity_id, call.path
        detail = Detail(call.kind, time_ns, self.ids, call.syscall, call.access, call.fd, call.fd_path)
        detail.late = self.late
        if call.extra:
            detail.extra = dict(call.extra)
        event = Event(
            class_uid,
            class_uid // 1000,
            activity_id,
            class_uid * 100 + activity_id,
            1,
            time_ns // MILLISECOND,
            Metadata(uid, OCSF_VERSION, self.product, _PROFILES, self.tags),
            detail,
            call.activity_name,
            None,
            call.status_id,
            call.status_detail,
        )
        event.actor, event.device = self.actor, self.device
        if path is not None:
            event.file = file_at(path)
        if class_uid == _KERNEL_CLASS:
            event.kernel = Kernel(call.syscall, _SYSTEM_CALL)
        return event


class EventRun(NamedTuple):
    """At least one event. Times rise strictly, and span at most `MAX_RUN_NS`."""

    version: int
    header: RunHeader
    times_ns: list[int]
    uids: list[str]
    calls: list[Call]

    @property
    def size(self) -> int:
        return len(self.uids)

    @property
    def weight(self) -> int:
        """About how many separate events take the same memory, and the same work."""
        return 1 + len(self.uids) // _EVENTS_A_WEIGHT

    def event(self, index: int) -> Event:
        return self.header.event(self.calls[index], self.times_ns[index], self.uids[index])

    def events(self) -> Iterator[Event]:
        return map(self.header.event, self.calls, self.times_ns, self.uids)

    def count_until(self, time_ns: int) -> int:
        """How many of its events are at or before a time."""
        return bisect_right(self.times_ns, time_ns)

    def part(self, start: int, end: int | None = None) -> "EventRun":
        rows = slice(start, end)
        return EventRun(self.version, self.header, self.times_ns[rows], self.uids[rows], self.calls[rows])

    def selected(self, wanted: Sequence[bool]) -> "EventRun":
        times_ns, uids = list(compress(self.times_ns, wanted)), list(compress(self.uids, wanted))
        return EventRun(self.version, self.header, times_ns, uids, list(compress(self.calls, wanted)))

    def joined(self, later: "EventRun") -> "EventRun | None":
        """One run of both, if they can be one."""
        follows = self.times_ns[-1] < later.times_ns[0] and later.times_ns[-1] <= self.times_ns[0] + MAX_RUN_NS
        if not follows or self.size + later.size > MAX_RUN_EVENTS or self.header != later.header:
            return None
        times_ns, uids = self.times_ns + later.times_ns, self.uids + later.uids
        return EventRun(self.version, self.header, times_ns, uids, self.calls + later.calls)

    def with_header(self, **changes: object) -> "EventRun":
        header = msgspec.structs.replace(self.header, **changes)
        return EventRun(self.version, header, self.times_ns, self.uids, self.calls)


Events = Event | EventRun
"""One event, or several of one process."""


def header_and_call(event: Event) -> tuple[RunHeader, Call] | None:
    """An event's two parts, if a run can give it back exactly."""
    detail = event.unmapped
    if detail.kind not in _KINDS or detail.syscall is None or event.device is None or event.actor is None:
        return None
    extra = tuple(detail.extra.items()) if detail.extra else ()
    if detail.extra and not _EXTRA_TYPES.issuperset(map(type, detail.extra.values())):
        return None
    header = RunHeader(event.metadata.product, detail.ids, event.device, event.actor, event.metadata.tags, detail.late)
    call = Call(
        detail.kind,
        int(event.class_uid),
        int(event.activity_id),
        detail.syscall,
        None if event.status_id is None else int(event.status_id),
        event.status_detail,
        event.file.path if event.file else None,
        detail.access,
        detail.fd,
        detail.fd_path,
        event.activity_name,
        extra,
    )
    is_exact = header.event(call, detail.time_ns, event.metadata.uid) == event
    is_small = _header_bytes(header) <= MAX_HEADER_BYTES // 2  # its source has yet to add to the ids
    return (header, call) if is_exact and is_small and len(encode(call)) <= MAX_CALL_BYTES else None


def _header_bytes(header: RunHeader) -> int:
    return len(encode((header.product, header.ids, header.device, header.actor)))


def expanded(records: Iterable[Events]) -> Iterator[Event]:
    for record in records:
        yield from record.events() if isinstance(record, EventRun) else (record,)


def coalesced(records: Iterable[T]) -> list[T | EventRun]:
    """Join each run to the one before it from its container, unless another record might concern that container.

    Containers may change places, as they may between sensors. Settling goes by time, so only the early lane can tell.
    """
    kept: list[T | EventRun] = []
    last_runs: dict[str | None, tuple[int, EventRun]] = {}
    for record in records:
        if isinstance(record, EventRun):
            place, last = last_runs.get(container := record.header.ids.container, (0, None))
            if last is not None and (joined := last.joined(record)):
                kept[place], last_runs[container] = joined, (place, joined)
                continue
            last_runs[container] = len(kept), record
        elif isinstance(record, Event) and record.unmapped.ids.container:
            last_runs.pop(record.unmapped.ids.container, None)
        else:
            last_runs.clear()
        kept.append(record)
    return kept


def count_events(records: Iterable[Events]) -> int:
    return sum(record.size if isinstance(record, EventRun) else 1 for record in records)


def weight_of(record: object) -> int:
    return record.weight if isinstance(record, EventRun) else 1


def first_event(record: Events) -> Event:
    return record.event(0) if isinstance(record, EventRun) else record


def is_late(record: Events) -> bool:
    return record.header.late if isinstance(record, EventRun) else record.unmapped.late


def tags_on(record: Events) -> Sequence[Tag]:
    return record.header.tags if isinstance(record, EventRun) else record.metadata.tags


def workload_of(record: Events) -> str | None:
    return next((tag.value for tag in tags_on(record) if tag.name == "workload"), None)


def with_tags(record: Events, tags: Sequence[Tag]) -> Events:
    """An event is changed in place, and a run is copied."""
    if isinstance(record, EventRun):
        return record.with_header(tags=tags)
    record.metadata.tags = tags
    return record


def _checked_call(text: bytes) -> Call:
    if len(text) > MAX_CALL_BYTES:
        raise BadRecordError(_TOO_LARGE)
    msgspec.msgpack.encode(call := msgspec.json.decode(text, type=Call))  # as state is, with integers of 64 bits
    if call.kind not in _KINDS:
        raise BadRecordError("a run holds only file, kernel and socket events")
    return call


def _checked_header(text: bytes) -> RunHeader:
    if _header_bytes(header := _decode_header(text)) > MAX_HEADER_BYTES:
        raise BadRecordError(_TOO_LARGE)
    msgspec.msgpack.encode(header)
    return header


_TOO_LARGE = f"a run's header may have {MAX_HEADER_BYTES} bytes, and each call {MAX_CALL_BYTES}"
_decode = msgspec.json.Decoder(tuple[int, msgspec.Raw, list[int], list[str], list[msgspec.Raw]]).decode
_decode_header = msgspec.json.Decoder(RunHeader).decode
_calls, _headers = Cache(_checked_call, MAX_CACHED_CALLS), Cache(_checked_header, MAX_CACHED_HEADERS)


def decode_events(line: bytes) -> Events:
    """Read an event or a run. Raises ValueError or OverflowError."""
    return decode_run(line) if line.startswith(b"[") else decode_event(line)


def decode_run(line: bytes) -> EventRun:
    """Read a run that another process wrote. Raises ValueError or OverflowError."""
    if not line.startswith(b"[%d," % EVENT_RUN_VERSION):
        raise BadRecordError(f"this release reads only runs of format {EVENT_RUN_VERSION}; upgrade sandlatch")
    version, text, times_ns, uids, calls = _decode(line)
    if not 0 < len(times_ns) == len(uids) == len(calls) <= MAX_RUN_EVENTS:
        raise BadRecordError(f"a run needs from 1 to {MAX_RUN_EVENTS} times, and as many uids and calls")
    span_ns = checked_time(times_ns[-1]) - checked_time(times_ns[0])
    if span_ns > MAX_RUN_NS or any(map(ge, times_ns, times_ns[1:])):
        raise BadRecordError("a run's times must rise, and span at most a second")
    if not all(uids) or not "".join(uids).encode().isalnum():
        raise BadRecordError("a run needs events, each with a uid of letters and digits")
    header = _headers[bytes(text)] if len(text) <= MAX_HEADER_BYTES else _checked_header(bytes(text))
    return EventRun(version, header, times_ns, uids, list(map(_calls.__getitem__, map(bytes, calls))))
