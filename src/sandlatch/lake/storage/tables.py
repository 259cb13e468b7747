"""Every table but events: its typed columns, and how a record becomes a row.

All have `uid`, `time`, `time_ns`, `revision` and `record`. Of the rows with one uid, the greatest revision is current.
"""

import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import pyarrow as pa

from sandlatch.lake.storage.columns import FLAG, NUMBER, TAGS, TEXT, TEXTS, TIME, Row, TextColumn, to_columns, with_time
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate
from sandlatch.schemas.objects import FindingInfo, Metadata, Shape
from sandlatch.schemas.policy import Ack, Decision, Lease
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import MILLISECOND
from sandlatch.schemas.uids import uid_of_bytes

RUN_VERSION = 1

_STEPS = 100_000
_VERDICT = 10**18


class RunRecord(Shape):
    """The versions of rules and policy that were in force while some of this workload's events were judged."""

    run: int
    """The format's version."""
    uid: str
    time_ns: int
    workload: str
    versions: dict[str, str]


Column = tuple[str, pa.DataType, str | Callable[[Any], object]]
"""A name, a type, and where the value is: a dotted path of attributes, or a function of the record."""


class Table:
    def __init__(self, name: str, *columns: Column) -> None:
        self.name = name
        self._shape = pa.struct([column[:2] for column in columns])
        self._getters = [attrgetter(source) if isinstance(source, str) else source for *_, source in columns]

    def row(self, record: object) -> Row:
        return tuple([get(record) for get in self._getters])

    def build(self, rows: Sequence[Row], records: Sequence[bytes]) -> pa.Table:
        return with_time(to_columns(rows, self._shape), TextColumn(records))


def _attributes(column_type: pa.DataType, *names: str) -> list[Column]:
    """Columns that copy the record's attributes of the same names."""
    return [(name, column_type, name) for name in names]


def _tag(name: str) -> Column:
    return name, TEXT, lambda record: record.metadata.tag(name)


def _revision(metadata: Metadata, size: int = 0) -> int:
    """A number that rises with `modified_time`, and within one millisecond with how much the record aggregates."""
    return (metadata.modified_time or 0) * _STEPS + min(size, _STEPS - 1)


def _micros(time_ms: int | None) -> int | None:
    return None if time_ms is None else time_ms * 1000


def _techniques(infos: Sequence[FindingInfo]) -> list[str | None]:
    return list(dict.fromkeys((each.sub_technique or each.technique).uid for info in infos for each in info.attacks))


def _cited(infos: Sequence[FindingInfo]) -> list[str]:
    return [event.uid for info in infos for event in info.related_events]


def _incident_revision(incident: Incident) -> int:
    return _revision(incident.metadata, len(incident.finding_info_list)) + (_VERDICT if incident.verdict_id else 0)


_TAGS = list(map(_tag, TAGS))
_UID_AND_TIME: list[Column] = [("uid", TEXT, "uid"), ("time_ns", NUMBER, "time_ns")]
_NEVER_REVISED: Column = ("revision", NUMBER, lambda _: 0)
_PROVISIONAL: Column = ("provisional", FLAG, lambda record: record.metadata.modified_time is None)

TABLE_OF: dict[type, Table] = {
    Finding: Table(
        "findings",
        ("uid", TEXT, "metadata.uid"),
        ("time_ns", NUMBER, "unmapped.time_ns"),
        ("revision", NUMBER, lambda finding: _revision(finding.metadata, finding.count)),
        ("rule", TEXT, lambda finding: finding.finding_info.analytic and finding.finding_info.analytic.uid),
        ("title", TEXT, "finding_info.title"),
        ("message", TEXT, "message"),
        ("subject", TEXT, "unmapped.subject"),
        ("severity_id", NUMBER, "severity_id"),
        ("techniques", TEXTS, lambda finding: _techniques([finding.finding_info])),
        ("count", NUMBER, "count"),
        ("first_seen", TIME, lambda finding: _micros(finding.finding_info.first_seen_time)),
        ("last_seen", TIME, lambda finding: _micros(finding.finding_info.last_seen_time)),
        *_TAGS,
        ("events", TEXTS, lambda finding: _cited([finding.finding_info])),
        ("deciding_event", TEXT, "unmapped.deciding_event"),
        _PROVISIONAL,
    ),
    Incident: Table(
        "incidents",
        ("uid", TEXT, "metadata.uid"),
        ("time_ns", NUMBER, lambda incident: incident.time * MILLISECOND),
        ("revision", NUMBER, _incident_revision),
        ("message", TEXT, "message"),
        ("severity_id", NUMBER, "severity_id"),
        ("start_time", TIME, lambda incident: _micros(incident.start_time)),
        ("end_time", TIME, lambda incident: _micros(incident.end_time)),
        ("workloads", TEXTS, "unmapped.workloads"),
        ("techniques", TEXTS, lambda incident: _techniques(incident.finding_info_list)),
        ("findings", TEXTS, lambda incident: [info.uid for info in incident.finding_info_list]),
        ("events", TEXTS, lambda incident: _cited(incident.finding_info_list)),
        *_TAGS,
        ("status_id", NUMBER, "status_id"),
        ("verdict_id", NUMBER, lambda incident: incident.verdict_id or None),
        ("analyst", TEXT, lambda incident: incident.assignee and incident.assignee.name),
        ("comment", TEXT, "comment"),
        _PROVISIONAL,
    ),
    PolicyUpdate: Table(
        "updates",
        ("uid", TEXT, "metadata.uid"),
        ("time_ns", NUMBER, "unmapped.time_ns"),
        ("revision", NUMBER, lambda update: _revision(update.metadata)),
        ("action", TEXT, "unmapped.action"),
        ("target", TEXT, lambda update: str(update.unmapped.target)),
        ("expires", TIME, lambda update: _micros(update.unmapped.expires_time)),
        ("rule", TEXT, "unmapped.rule"),
        ("findings", TEXTS, "unmapped.findings"),
        *_TAGS,
        _PROVISIONAL,
    ),
    Decision: Table(
        "decisions",
        *_UID_AND_TIME,
        _NEVER_REVISED,
        *_attributes(TEXT, "workload", "cohort", "outcome", "action"),
        ("target", TEXT, lambda decision: str(decision.target) if decision.action else None),
        *_attributes(TEXT, "reason", "approver", "policy_version"),
        ("findings", TEXTS, "findings"),
        ("update_uid", TEXT, "update"),
        ("lease_uid", TEXT, "lease"),
    ),
    Lease: Table(
        "leases",
        *_UID_AND_TIME,
        ("revision", NUMBER, "revision"),
        *_attributes(TEXT, "workload", "cohort", "state", "action"),
        ("target", TEXT, lambda lease: str(lease.target)),
        ("expires", TIME, lambda lease: lease.expires_ns // 1000),
        ("findings", TEXTS, "findings"),
    ),
    Ack: Table(
        "acks",
        *_UID_AND_TIME,
        _NEVER_REVISED,
        *_attributes(TEXT, "workload", "enforcer", "status", "node", "detail"),
        ("lease_uid", TEXT, "lease"),
    ),
    Binding: Table(
        "bindings",
        ("uid", TEXT, lambda binding: uid_of_bytes(binding.encode())),
        ("time_ns", NUMBER, lambda binding: binding.from_ns or binding.until_ns or 0),
        _NEVER_REVISED,
        *_attributes(TEXT, "workload", "cohort", "session", "task", "image", "node", "tenant", "owner", "parent"),
        *_attributes(TEXTS, "traces", "containers", "addresses"),
        ("pod", TEXT, lambda binding: binding.pod and binding.pod.path),
        ("until", TIME, lambda binding: binding.until_ns and binding.until_ns // 1000),
    ),
    RunRecord: Table("runs", *_UID_AND_TIME, _NEVER_REVISED, ("workload", TEXT, "workload")),
    Reject: Table(
        "rejects",
        ("uid", TEXT, "uid"),
        ("time_ns", NUMBER, lambda _: time.time_ns()),  # what could not be read has no time but that of its arrival
        _NEVER_REVISED,
        *_attributes(TEXT, "file", "position", "reason"),
    ),
}
