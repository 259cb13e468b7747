"""Tells a secret's use from its theft, by how the sender came by it and where it is going.

`secret_reads` finds the reads, `handling` judges each, and `secret_tracking` follows them in a `lineage`. This module
reports the traffic that they reach, as `secret_verdicts` weighs it.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from sandlatch.detections.capped import remember
from sandlatch.detections.detectors import dataflow, handling
from sandlatch.detections.detectors.base import Detector
from sandlatch.detections.detectors.declared import is_bare_address, is_off_the_allowlist
from sandlatch.detections.detectors.dns_tunnel import domain_under_data
from sandlatch.detections.detectors.egress import is_address_selection, is_one_host
from sandlatch.detections.detectors.handling import Handling
from sandlatch.detections.detectors.lineage import Taint, TrackedProcess, channel_of
from sandlatch.detections.detectors.remote_input import ONE_PIPELINE_NS
from sandlatch.detections.detectors.secret_reads import SecretFiles
from sandlatch.detections.detectors.secret_tracking import (
    MAX_NOTED,
    SHOWS_EVERY_OPEN,
    ExfiltrationState,
    RecentRead,
    SecretTracker,
    migrate,
)
from sandlatch.detections.detectors.secret_verdicts import Verdict, verdict_of
from sandlatch.detections.enriched import EnrichedEvent, Remote
from sandlatch.detections.identity import library_of
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import DENIED, Kind
from sandlatch.schemas.findings import Action, Basis, Hit, Signature
from sandlatch.schemas.names import join_host_port
from sandlatch.schemas.objects import Severity
from sandlatch.schemas.times import MINUTE

CREDENTIAL_SENT = Signature(
    id="credential-exfiltration",
    title="A credential was read, then bytes were sent",
    description="A secret can be followed from its file or environment to a destination that has no business with it.",
    severity=Severity.HIGH,
    basis=Basis.BEHAVIOUR,
    techniques=("T1041", "T1552.001"),
    sensors=("file|exec", "connect|flow"),
    action=Action.BLOCK_DESTINATION,
)
CREDENTIAL_USED = Signature(
    id="credential-used",
    title="A credential was used",
    description="A program read a secret as its login or its settings, and then talked to this destination.",
    severity=Severity.INFORMATIONAL,
    basis=Basis.BEHAVIOUR,
    sensors=("file|exec", "connect|flow"),
)

SUSPICION_NS = 30 * MINUTE
"""How long after a read other processes' traffic is noted. A secret that can be followed never expires."""
ANOTHER_CLOCK_NS = 5 * MINUTE
"""If one event is this old on arrival and another is punctual, only their arrivals can be compared."""
_LONGER_THAN_A_HOST = 24


class Exfiltration(Detector[ExfiltrationState]):
    name = "exfiltration"
    state = ExfiltrationState
    kinds = dataflow.KINDS | {Kind.CONNECT, Kind.SEND, Kind.FLOW, Kind.HTTP, Kind.DNS}
    signatures = (CREDENTIAL_SENT, CREDENTIAL_USED)
    may_block_declared = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._files = SecretFiles(config)
        self._tracker = SecretTracker(self._files)

    def wants(self, path: str) -> bool:
        return library_of(path) is not None or (self._files.may_be_named_in(path) and bool(self._files.kind_of(path)))

    def tracks(self, state: ExfiltrationState, path: str) -> bool:
        lineage = state.lineage
        is_tainted = lineage.channels and channel_of(path) in lineage.channels
        return bool(is_tainted or lineage.sockets) or state.flow is not None

    def observe(self, state: ExfiltrationState, enriched: EnrichedEvent) -> Iterable[Hit]:
        if state.flow is not None:
            migrate(state, state.flow)
        kind = enriched.event.unmapped.kind
        if enriched.failed and not _is_a_sent_datagram(enriched):
            return ()
        if kind not in dataflow.KINDS:
            state.sees_sends |= kind is Kind.SEND
            return self._on_traffic(state, enriched)
        if enriched.is_entry:
            return ()
        self._tracker.follow(state, enriched)
        return list(self._on_standard_output(state, enriched)) if state.lineage.sockets else ()

    def _on_standard_output(self, state: ExfiltrationState, enriched: EnrichedEvent) -> Iterator[Hit]:
        """A process that prints to a socket is judged as soon as it has a secret: its write is reported too late."""
        for uid, remote in list(state.lineage.sockets.items()):
            process = state.lineage.processes.get(uid)
            if process is None or not process.taints or process.is_shell or not is_one_host(remote):
                continue
            for hit in self._judge_all(state, enriched, process, remote, has_sent=True):
                state.lineage.sockets.pop(uid, None)
                yield hit

    def _on_traffic(self, state: ExfiltrationState, enriched: EnrichedEvent) -> Iterable[Hit]:
        remote, query = enriched.remote, enriched.event.query
        process = state.lineage.process(enriched.origin) if enriched.origin else None
        if remote is None or not (state.recent or (process is not None and process.taints)):
            return ()
        if query is not None:
            return self._on_lookup(enriched, process, query.hostname, remote) if process else ()
        if not is_one_host(remote) or enriched.is_lookup or is_address_selection(enriched):
            return ()
        if not remote.is_known and (enriched.on_wire or not enriched.settled):  # the proxy's request will say where to
            return ()
        if remote.is_among(self.config.network.inference) and not enriched.scope.span:  # the agent itself
            return ()
        has_sent = _shows_a_send(enriched, state)
        hits = list(self._judge_all(state, enriched, process, remote, has_sent=has_sent)) if process else []
        if has_sent and not any(hit.signature is CREDENTIAL_SENT for hit in hits):
            hits += self._suspect(state, enriched, process, remote)
        return hits

    def _on_lookup(self, enriched: EnrichedEvent, process: TrackedProcess, name: str, resolver: Remote) -> list[Hit]:
        taints = [each for each in process.taints.values() if each.handling >= Handling.UNCERTAIN]
        domain = domain_under_data(name) if taints else None
        if domain is None:
            return []
        for taint in sorted(taints, key=lambda each: -each.handling):
            is_spelt_out = taint.handling is Handling.FOLLOWED and len(name) - len(domain) > _LONGER_THAN_A_HOST
            judged = replace(taint, handling=Handling.EXTRACTED) if is_spelt_out else taint
            verdict = verdict_of(self.config, self._files, enriched, judged, Remote(None, None, (name,)))
            if verdict in (Verdict.ALERT, Verdict.CONTAIN):
                hit = _theft(taint, Remote(None, None, (domain,), resolver.endpoint), verdict, enriched.actor)
                return [replace(hit, facts={**(hit.facts or {}), "destination": f"*.{domain}"})]
        return []

    def _judge_all(
        self,
        state: ExfiltrationState,
        enriched: EnrichedEvent,
        process: TrackedProcess,
        remote: Remote,
        *,
        has_sent: bool,
    ) -> Iterator[Hit]:
        """The worst theft that a process's traffic shows, or else its uses."""
        for taint in sorted(process.taints.values(), key=lambda each: -each.handling):
            if enriched.is_reply and taint.handling <= Handling.LOADED:  # a server, with its own key or settings
                continue
            verdict = verdict_of(self.config, self._files, enriched, taint, remote)
            # In the early lane a connection stands for its bytes, since waiting for them would let them out.
            if (verdict is Verdict.ALERT and has_sent) or (
                verdict is Verdict.CONTAIN and (has_sent or not enriched.settled)
            ):
                yield _theft(taint, remote, verdict, process.origin.name)
                return
            subject = f"{taint.name} to {remote.name}"
            if verdict is Verdict.USE and has_sent and _is_news(state, process, subject):
                summary = f"{taint.story}, and {process.origin.name} talked to {remote}"
                yield Hit(CREDENTIAL_USED, subject, summary, earlier=taint.cited, facts=_facts(taint, remote))

    def _suspect(
        self, state: ExfiltrationState, enriched: EnrichedEvent, process: TrackedProcess | None, remote: Remote
    ) -> list[Hit]:
        """Traffic that no secret can be followed to is context, unless the sensors could not have shown the link."""
        reads = [
            read
            for read in state.recent.values()
            if _is_soon_after(read, enriched)
            and (process is None or read.taint.path not in process.taints)
            and not remote.is_among(self._files.destinations_of(read.taint.path))
        ]
        if not reads or remote.is_among(self.config.network.inference):
            return []
        read = max(reads, key=lambda each: (each.taint.handling, each.time_ns))
        summary = f"{read.taint.story}, and soon after {enriched.actor} sent to {remote}"
        hit = Hit(CREDENTIAL_SENT, remote.endpoint, summary, Severity.LOW, (), read.taint.cited)
        hit.facts = _facts(read.taint, remote)
        # Packets can arrive before the system call that names their sender. Only a response cannot wait for that.
        may_alert = enriched.is_joined or process is not None or not state.sees_sends
        limit = _unseen_link(state, read, process)
        if limit is not None and (enriched.settled or enriched.link is not None):
            verdict = verdict_of(self.config, self._files, enriched, read.taint.at_most(limit), remote)
            if verdict is Verdict.CONTAIN or (verdict is Verdict.ALERT and may_alert):
                responses = [remote.block()] if verdict is Verdict.CONTAIN else []
                return [replace(hit, severity=Severity.HIGH, responses=responses)]
        # The agent itself can carry a secret from one call to the next.
        is_odd = is_bare_address(enriched, remote) or is_off_the_allowlist(self.config, enriched, remote)
        if may_alert and is_odd and read.taint.handling >= Handling.EXTRACTED and _may_send_anything(process):
            return [replace(hit, severity=Severity.HIGH)]
        return [hit] if _is_news(state, process, remote.endpoint) else []


def _unseen_link(state: ExfiltrationState, read: RecentRead, sender: TrackedProcess | None) -> Handling | None:
    """The most that a read can mean for a sender that it could have reached in a way that no sensor here shows."""
    if read.taint.handling < Handling.FOLLOWED or not _may_send_anything(sender):
        return None
    if sender is None or read.reader is None:
        return Handling.UNCERTAIN
    origin, reader = sender.origin, read.reader
    if not state.sees_pipes:
        if origin.parent == reader.parent and abs(origin.start_ns - reader.start_ns) <= ONE_PIPELINE_NS:
            return Handling.FOLLOWED
        if reader.span is not None and origin.span == reader.span:
            return Handling.UNCERTAIN
    return None if state.sees_writes or origin.sensor == SHOWS_EVERY_OPEN else Handling.UNCERTAIN


def _may_send_anything(process: TrackedProcess | None) -> bool:
    return process is None or handling.is_general_purpose(process.program)


def _is_soon_after(read: RecentRead, enriched: EnrichedEvent) -> bool:
    if min(enriched.lag_ns, read.lag_ns) < MINUTE and max(enriched.lag_ns, read.lag_ns) > ANOTHER_CLOCK_NS:
        return 0 <= (enriched.time_ns + enriched.lag_ns) - (read.time_ns + read.lag_ns) <= SUSPICION_NS
    # A send that arrives late may be from before the read.
    return enriched.time_ns >= read.time_ns and enriched.clock_ns - read.clock_ns <= SUSPICION_NS


def _shows_a_send(enriched: EnrichedEvent, state: ExfiltrationState) -> bool:
    event = enriched.event
    if event.unmapped.kind is Kind.CONNECT:  # it stands for its bytes where no sensor will count them
        return enriched.settled and not enriched.is_entry and not enriched.on_wire and not state.sees_sends
    return event.unmapped.sent is not None or event.http_request is not None


def _is_a_sent_datagram(enriched: EnrichedEvent) -> bool:
    """A datagram has left even if its port then turns out to be closed."""
    event = enriched.event
    return enriched.protocol == "udp" and event.unmapped.sent is not None and event.action_id != DENIED


def _is_news(state: ExfiltrationState, process: TrackedProcess | None, subject: str) -> bool:
    key = f"{process.origin.uid if process else ''} {subject}"
    is_news = key not in state.noted
    remember(state.noted, key, True, MAX_NOTED)
    return is_news


def _facts(taint: Taint, remote: Remote) -> dict[str, str]:
    facts = {"credential": taint.name, "credential_path": taint.path}
    return {**facts, "destination": join_host_port(remote.name, remote.port)} if remote.is_known else facts


def _theft(taint: Taint, remote: Remote, verdict: Verdict, sender: str) -> Hit:
    summary = f"{taint.story}, and its content can be followed to {sender or 'a process'} sending to {remote}"
    is_contained = verdict is Verdict.CONTAIN
    severity = Severity.CRITICAL if is_contained and taint.handling >= Handling.FOLLOWED else Severity.HIGH
    responses = [remote.block()] if is_contained else []
    return Hit(CREDENTIAL_SENT, remote.endpoint, summary, severity, responses, taint.cited, facts=_facts(taint, remote))
