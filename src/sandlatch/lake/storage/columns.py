"""The typed columns of the events table.

This is the lake's hot path. Columns come in groups, each with one function that gives an event's values as a tuple, or
None where the group does not apply; Arrow turns a list of those into columns without returning to Python.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from sandlatch.schemas.event import ABOUT_A_PROCESS, Event
from sandlatch.schemas.objects import Connection, Endpoint, Tag, Traffic, Url
from sandlatch.schemas.scope import Attribution

Row = tuple[Any, ...]

TEXT, NUMBER, FLAG, TEXTS = pa.string(), pa.int64(), pa.bool_(), pa.list_(pa.string())
TIME = pa.timestamp("us")
"""UTC. With a zone in the type, DuckDB would show local time and need pytz to hand it to Python."""

TAGS = ("workload", "cohort", "session", "task", "trace", "span", "peer_workload", "tenant", "owner", "attribution")

_RANKS = {attribution.value: attribution.rank for attribution in Attribution}
_NO_ENDPOINT, _NO_CONNECTION, _NO_TRAFFIC, _NO_URL = Endpoint(), Connection(0), Traffic(), Url()

_TAGS_AND_REVISION = pa.struct({**dict.fromkeys(TAGS, TEXT), "revision": NUMBER})
_NANOSECONDS_A_TICK, _NO = pa.scalar(1000, NUMBER), pa.scalar(False, FLAG)

_tags_of = attrgetter("metadata.tags")

_GROUPS: list[tuple[pa.DataType, Callable[[Event], Row | None]]] = []


def _group(**fields: pa.DataType) -> Callable[[Callable[[Event], Row | None]], None]:
    return lambda values: _GROUPS.append((pa.struct(fields), values))


@_group(
    uid=TEXT,
    time_ns=NUMBER,
    kind=TEXT,
    class_uid=NUMBER,
    activity_id=NUMBER,
    severity_id=NUMBER,
    status_id=NUMBER,
    sensor=TEXT,
    container=TEXT,
    image=TEXT,
    node=TEXT,
    syscall=TEXT,
    late=FLAG,
)
def _common(event: Event) -> Row:
    metadata, detail = event.metadata, event.unmapped
    ids = detail.ids
    return (
        metadata.uid,
        detail.time_ns,
        detail.kind,
        event.class_uid,
        event.activity_id,
        event.severity_id,
        event.status_id,
        metadata.product.name,
        ids.container,
        ids.image,
        ids.node,
        detail.syscall,
        detail.late,
    )


@_group(
    process_uid=TEXT,
    parent_uid=TEXT,
    pid=NUMBER,
    process_path=TEXT,
    cmd_line=TEXT,
    working_directory=TEXT,
    user_name=TEXT,
)
def _process(event: Event) -> Row | None:
    process = event.actor.process if event.actor is not None else None
    parent = None
    if event.process is not None and event.unmapped.kind in ABOUT_A_PROCESS:
        process, parent = event.process, process
    if process is None:
        return None
    parent, user = parent or process.parent_process, process.user
    return (
        process.uid,
        parent and parent.uid,
        process.pid,
        process.path or process.name,
        process.cmd_line,
        process.working_directory,
        user and (user.name or user.uid),
    )


@_group(file_path=TEXT, file_access=TEXT, file_new_path=TEXT)
def _file(event: Event) -> Row | None:
    if event.file is None:
        return None
    return event.file.path, event.unmapped.access, event.file_result and event.file_result.path


@_group(
    src_ip=TEXT,
    src_port=NUMBER,
    dst_ip=TEXT,
    dst_port=NUMBER,
    dst_name=TEXT,
    protocol=TEXT,
    app_protocol=TEXT,
    tls_sni=TEXT,
    connection_uid=TEXT,
    bytes_sent=NUMBER,
    total_bytes_out=NUMBER,
    total_bytes_in=NUMBER,
    process_link=TEXT,
)
def _network(event: Event) -> Row | None:
    detail = event.unmapped
    target = event.dst_endpoint or detail.peer
    if target is None and event.src_endpoint is None:
        return None
    source, target = event.src_endpoint or _NO_ENDPOINT, target or _NO_ENDPOINT
    connection, traffic = event.connection_info or _NO_CONNECTION, event.traffic or _NO_TRAFFIC
    return (
        source.ip,
        source.port,
        target.ip,
        target.port,
        target.hostname or target.name,
        connection.protocol_name,
        event.app_protocol_name,
        event.tls and event.tls.sni,
        connection.uid,
        detail.sent,
        traffic.bytes_out,
        traffic.bytes_in,
        "inferred" if detail.extra and detail.extra.get("process_link") == "inferred" else None,
    )


@_group(dns_name=TEXT, dns_type=TEXT, dns_rcode=NUMBER, dns_answers=TEXTS)
def _dns(event: Event) -> Row | None:
    if event.query is None:
        return None
    return event.query.hostname, event.query.type, event.rcode_id, [answer.rdata for answer in event.answers]


@_group(http_method=TEXT, http_host=TEXT, http_path=TEXT, http_status=NUMBER)
def _http(event: Event) -> Row | None:
    request, response = event.http_request, event.http_response
    if request is None and response is None:
        return None
    url = (request and request.url) or _NO_URL
    return request and request.http_method, url.hostname, url.path, response and response.code


@_group(model=TEXT, prompt_tokens=NUMBER, completion_tokens=NUMBER, span_id=TEXT, parent_span_id=TEXT)
def _model(event: Event) -> Row | None:
    model, context, detail = event.ai_model, event.message_context, event.unmapped
    if model is None and context is None and detail.span_id is None and detail.parent_span_id is None:
        return None
    return (
        model and model.name,
        context and context.prompt_tokens,
        context and context.completion_tokens,
        detail.span_id,
        detail.parent_span_id,
    )


@_group(
    tool_name=TEXT,
    tool_call_id=TEXT,
    tool_span=TEXT,
    tool_ran=FLAG,
    tool_command=TEXT,
    tool_arguments=TEXT,
    tool_result=TEXT,
)
def _tool(event: Event) -> Row | None:
    tool = event.unmapped.tool
    if tool is None:
        return None
    return tool.name, tool.call_id, event.unmapped.ids.span, tool.ran, tool.command, tool.arguments, tool.result


@_group(message=TEXT, error=TEXT, exit_code=NUMBER, lost=NUMBER)
def _outcome(event: Event) -> Row | None:
    detail = event.unmapped
    message = detail.alert.rule if detail.alert is not None else event.message
    if message is None and event.status_detail is None and event.exit_code is None and detail.lost is None:
        return None
    return message, event.status_detail, event.exit_code, detail.lost


def _tags_and_revision(tags: Sequence[Tag]) -> Row:
    """The tag columns, and a revision that rises with the attribution and then with the number of tags."""
    known = dict(map(astuple, tags))
    return *map(known.get, TAGS), _RANKS.get(known.get("attribution", ""), 0) * 100 + len(known)


def _tag_columns(tags: Sequence[Sequence[Tag]]) -> dict[str, pa.Array]:
    """The tag and revision columns. Events of one scope share one tuple of tags, so each tuple is read once."""
    identities = list(map(id, tags))
    distinct = dict(zip(identities, tags, strict=True))
    places = pc.index_in(pa.array(identities, NUMBER), pa.array(list(distinct), NUMBER))
    rows = pa.array(list(map(_tags_and_revision, distinct.values())), _TAGS_AND_REVISION)
    return dict(zip((*TAGS, "revision"), rows.take(places).flatten(), strict=True))


def to_columns(rows: Sequence[Row | None], shape: pa.DataType) -> dict[str, pa.Array]:
    if not any(rows):
        return _nulls(len(rows), shape)
    try:
        array = pa.array(rows, shape)
    except (OverflowError, pa.ArrowException):
        # A sensor may say anything, such as a pid of 2**70. The column is left null, and the record keeps the value.
        array = pa.array([row and tuple(map(_if_it_fits, row, shape)) for row in rows], shape)
    return dict(zip((field.name for field in shape), array.flatten(), strict=True))


@lru_cache(maxsize=16)
def _nulls(count: int, shape: pa.DataType) -> dict[str, pa.Array]:
    return {field.name: pa.nulls(count, field.type) for field in shape}


def _if_it_fits(value: object, field: pa.Field) -> object:
    if type(value) is str and field.type == TEXT:
        return value
    try:
        return None if value is None else pa.scalar(value, field.type).as_py()
    except (OverflowError, pa.ArrowException):
        return None


class TextColumn:
    """Builds an array of text in one buffer. Arrow's own conversion would check that JSON is UTF-8, and copy it."""

    def __init__(self, texts: Sequence[bytes] = ()) -> None:
        self._data, self._sizes = bytearray(), [0]
        self.extend(texts)

    @property
    def size(self) -> int:
        return len(self._data)

    def extend(self, texts: Sequence[bytes]) -> None:
        self._data += b"".join(texts)
        self._sizes += map(len, texts)

    def array(self) -> pa.Array:
        offsets = np.cumsum(np.fromiter(self._sizes, np.int32), dtype=np.int32)
        return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(self._data))


def with_time(columns: dict[str, pa.Array], records: TextColumn) -> pa.Table:
    """Give any table the columns that all have: `uid` and `time` first, and the whole record last."""
    time = pc.divide(columns["time_ns"], _NANOSECONDS_A_TICK).cast(TIME)
    return pa.table({"uid": columns["uid"], "time": time, **columns, "record": records.array()})


class EventRows:
    """Takes the values out of events as they come, while those are still in the CPU's cache."""

    def __init__(self) -> None:
        self._groups: list[list[Row | None]] = [[] for _ in _GROUPS]
        self._tags: list[Sequence[Tag]] = []

    def __len__(self) -> int:
        return len(self._tags)

    def add(self, events: Sequence[Event]) -> None:
        for rows, (_, values) in zip(self._groups, _GROUPS, strict=True):
            rows += map(values, events)
        self._tags += map(_tags_of, events)

    def columns(self) -> dict[str, pa.Array]:
        """All but those that `with_time` adds."""
        common, *others = [to_columns(rows, shape) for rows, (shape, _) in zip(self._groups, _GROUPS, strict=True)]
        columns = common | _tag_columns(self._tags)
        for group in others:
            columns |= group
        columns["revised"] = pa.repeat(_NO, len(self))
        return columns
