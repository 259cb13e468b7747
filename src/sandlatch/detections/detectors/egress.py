"""Connections that should not be: outside the allowlist, or speaking what their port does not."""

from collections.abc import Iterable, Sequence

from sandlatch.detections.detectors.base import Detector, Stateless
from sandlatch.detections.detectors.declared import is_bare_address, is_declared
from sandlatch.detections.enriched import EnrichedEvent, Remote
from sandlatch.schemas.destinations import Destination, covered
from sandlatch.schemas.event import Kind
from sandlatch.schemas.findings import Action, Basis, Hit, Response, Signature, Target
from sandlatch.schemas.names import join_host_port
from sandlatch.schemas.objects import Severity, Shape

OUTSIDE_ALLOWLIST = Signature(
    id="egress-outside-allowlist",
    title="Egress outside the cohort's allowlist",
    description="The workload connected to a destination that its cohort's allowlist does not cover.",
    severity=Severity.MEDIUM,
    basis=Basis.RULE,
    sensors=("connect|flow",),
    action=Action.BLOCK_DESTINATION,
)
MISPLACED_PROTOCOL = Signature(
    id="protocol-mismatch",
    title="A protocol that is unknown or does not belong on its port",
    description="A channel of the workload's own making, or one dressed as traffic that a firewall lets through.",
    severity=Severity.MEDIUM,
    basis=Basis.BEHAVIOUR,
    techniques=("T1571",),
    sensors=("flow",),
    action=Action.BLOCK_DESTINATION,
)

_FIRST_MULTICAST_OCTET = 224
# Ports that firewalls open for one purpose. Web services pick their own ports, so any other may carry HTTP or TLS.
_EXPECTED_ON_PORT = {
    21: {"ftp", "tls"},
    22: {"ssh"},
    25: {"smtp", "tls"},
    53: {"dns"},
    80: {"http", "websocket"},
    123: {"ntp"},
    443: {"tls", "quic", "stun", "dtls"},
    465: {"tls"},
    587: {"smtp", "tls"},
    853: {"tls", "quic"},
    993: {"tls"},
    3389: {"rdp", "tls"},
}
# Remote access is worth knowing about anywhere but where it is usual.
_USUAL_PORTS = {"ssh": {22, 2222}, "rdp": {3389}}
SERVICE_PORTS = frozenset(
    {389, 873, 1433, 1521, 1883, 2181, 3306, 4222, 5432, 5672, 6379, 6432, 7687, 9042, 9092, 9418, 11211, 26257, 27017}
)
"""Databases, brokers, rsync and git, whose protocols the packet reader may not know."""


def is_one_host(remote: Remote) -> bool:
    """False for loopback, and for the multicast and link-local IPv6 with which an interface announces itself."""
    if remote.address is None:
        return True
    if ":" in remote.address:
        return not (remote.is_local or remote.address.startswith(("ff", "fe80:")))
    return not remote.is_local and int(remote.address.partition(".")[0]) < _FIRST_MULTICAST_OCTET


def is_address_selection(enriched: EnrichedEvent) -> bool:
    """Resolvers connect a UDP socket to each answer to rank them, and send nothing on it.

    glibc uses port 0 for it, which gives it away where a sensor does not name the protocol.
    """
    if enriched.event.unmapped.kind is not Kind.CONNECT:
        return False
    return enriched.protocol == "udp" or (
        enriched.remote is not None and enriched.remote.via is None and not enriched.remote.port
    )


class LatestLookup(Shape):
    resolver: str | None = None


class EgressAllowlist(Detector[LatestLookup]):
    name = "egress_allowlist"
    state = LatestLookup
    kinds = frozenset({Kind.CONNECT, Kind.SEND, Kind.FLOW, Kind.HTTP, Kind.DNS})
    signatures = (OUTSIDE_ALLOWLIST,)
    may_block_declared = True

    def is_configured(self) -> bool:
        return any(cohort.allow is not None for cohort in self.config.cohorts.values())

    def observe(self, state: LatestLookup, enriched: EnrichedEvent) -> Iterable[Hit]:
        allow, remote = self.config.cohort(enriched.scope.cohort).allow, enriched.remote
        if allow is None or remote is None or not remote.is_known or not is_one_host(remote):
            return ()
        if enriched.event.unmapped.kind is Kind.DNS:
            state.resolver = remote.endpoint
            return ()
        if enriched.is_entry or enriched.is_reply or is_address_selection(enriched) or enriched.may_yet_be_among(allow):
            return ()
        if remote.shares_address_with(allow):
            return _second_name(enriched, remote, allow, state.resolver)
        resolvers = self.config.network.resolvers
        if enriched.is_lookup and (not resolvers or remote.is_among(resolvers)):
            return ()
        if enriched.failed:
            return [Hit(OUTSIDE_ALLOWLIST, remote.endpoint, f"{enriched.actor} could not reach {remote}", Severity.LOW)]
        summary = f"{enriched.actor} connected to {remote}"
        if not enriched.sees_wire and not remote.names and _has_names(allow):
            summary += "; no sensor shows DNS here, so it may be one of the allowed names"
            return [Hit(OUTSIDE_ALLOWLIST, remote.endpoint, summary, Severity.LOW)]
        if remote.called and remote.called not in (*remote.names, remote.address):
            summary += f", calling it {remote.called}, which was not resolved to that address"
        return [Hit(OUTSIDE_ALLOWLIST, remote.endpoint, summary, responses=[remote.block()])]


def _second_name(
    enriched: EnrichedEvent, remote: Remote, allow: Sequence[Destination], resolver: str | None
) -> Iterable[Hit]:
    """Another site at an allowed address. Only its name is blocked, or the allowed one would be lost with it."""
    if not remote.names or enriched.failed or covered(allow, remote.address, remote.name, remote.port):
        return ()
    subject = join_host_port(remote.name, remote.port)
    if remote.is_among(allow):
        summary = f"{enriched.actor} connected to {remote}, or to an allowed name at the same address"
        return [Hit(OUTSIDE_ALLOWLIST, subject, summary, Severity.LOW)]
    block = Response(Action.BLOCK_DESTINATION, Target(domain=remote.name, via=resolver))
    summary = f"{enriched.actor} connected to {remote}, which shares its address with an allowed name"
    return [Hit(OUTSIDE_ALLOWLIST, subject, summary, responses=[block])]


def _has_names(allow: Sequence[Destination]) -> bool:
    return any(destination.name for destination in allow)


class MisplacedProtocol(Detector[Stateless]):
    name = "misplaced_protocol"
    kinds = frozenset({Kind.FLOW, Kind.HTTP, Kind.DNS})
    signatures = (MISPLACED_PROTOCOL,)

    def observe(self, state: Stateless, enriched: EnrichedEvent) -> Iterable[Hit]:
        spoken, remote = enriched.event.app_protocol_name, enriched.remote
        if spoken is None or remote is None or remote.port is None or not _is_misplaced(spoken, remote.port):
            return ()
        if not is_one_host(remote) or (remote.via is not None and spoken == "http"):  # the request to the proxy
            return ()
        allow = self.config.cohort(enriched.scope.cohort).allow or ()
        if remote.port not in _EXPECTED_ON_PORT and remote.is_among([each for each in allow if each.port]):
            return ()  # the operator named this very port
        what = "an unknown protocol" if spoken == "unknown" else spoken.upper()
        summary = f"{enriched.actor} spoke {what} to {remote}"
        is_reserved = remote.port in _EXPECTED_ON_PORT
        is_bare = is_bare_address(enriched, remote)
        is_a_service = is_declared(self.config, enriched) or (remote.port in SERVICE_PORTS and not is_bare)
        if spoken == "unknown" and not is_reserved and is_a_service:
            return [Hit(MISPLACED_PROTOCOL, remote.endpoint, summary, Severity.LOW)]
        is_proof = is_bare or (spoken == "unknown" and is_reserved)
        return [Hit(MISPLACED_PROTOCOL, remote.endpoint, summary, responses=[remote.block()] if is_proof else [])]


def _is_misplaced(spoken: str, port: int) -> bool:
    if port in _EXPECTED_ON_PORT:
        return spoken not in _EXPECTED_ON_PORT[port]
    return spoken == "unknown" or port not in _USUAL_PORTS.get(spoken, (port,))
