"""The join inside one workload: each event to its process, its tool call and its real destination.

It has two halves. `learn` takes an event's facts in. `resolve` completes the event from them, and the settled lane
calls it a moment later in event time, so that a packet finds a socket that another sensor reported just after it.
"""

from msgspec import field
from msgspec.structs import replace

from sandlatch.detections.enriched import EnrichedEvent, Origin
from sandlatch.engine.processes import ProcessTree
from sandlatch.engine.sockets import OF_A_SOCKET, SocketTable, has_failed
from sandlatch.schemas.config.detection import NetworkConfig
from sandlatch.schemas.event import ON_THE_WIRE, Event, Kind
from sandlatch.schemas.objects import Actor, Endpoint, Process, Shape
from sandlatch.schemas.scope import in_tool_call, tags_of

_NETWORK = ON_THE_WIRE | OF_A_SOCKET
_FILE = Kind.FILE


class Join(Shape):
    processes: ProcessTree = field(default_factory=ProcessTree)
    sockets: SocketTable = field(default_factory=SocketTable)

    def learn(self, enriched: EnrichedEvent, network: NetworkConfig) -> None:
        enriched.origin = self.processes.learn(enriched)
        if enriched.event.unmapped.kind in _NETWORK:
            self.sockets.learn(enriched, network)

    def resolve(self, enriched: EnrichedEvent, network: NetworkConfig) -> None:
        event = enriched.event
        detail = event.unmapped
        enriched.failed = has_failed(event)
        enriched.sees_wire = self.sockets.sees_wire
        if detail.kind in _NETWORK:
            self.sockets.resolve(enriched, network)
        elif detail.kind is _FILE or enriched.run is not None:  # whatever its first event is, a run may open files
            enriched.resolved = self.sockets.resolved
        elif detail.peer is not None:
            enriched.remote = self.sockets.remote(detail.peer, network, event)
        origin = enriched.origin
        if origin is None:
            return
        if _may_gain_a_span(origin):
            origin = self.processes.live.get(origin.uid, origin)
        # A process's environment outranks a header that it sent.
        if origin.span is not None and (enriched.scope.span is None or enriched.link is not None):
            enriched.scope = in_tool_call(enriched.scope, origin.trace, origin.span)


def bears_on_run(later: EnrichedEvent, run: EnrichedEvent) -> bool:
    """Whether learning an event could change what `Join.resolve` finds for an earlier run."""
    return later.event.unmapped.kind in ON_THE_WIRE or (run.origin is not None and _may_gain_a_span(run.origin))


def _may_gain_a_span(origin: Origin) -> bool:
    """A child may yet show the TRACEPARENT of a process whose start no sensor saw."""
    return origin.span is None and not origin.announced


def annotated(enriched: EnrichedEvent) -> Event:
    """Write what the join found into the event itself, for storing."""
    event, origin, remote = enriched.event, enriched.origin, enriched.remote
    event.metadata.tags = tags_of(enriched.scope)
    if origin is not None and enriched.link is not None and event.subject is None:
        event.actor = Actor(Process(origin.uid, origin.pid, origin.name, origin.path))
        event.unmapped.extra = {**(event.unmapped.extra or {}), "process_link": enriched.link}
    if remote is None or event.dst_endpoint is None:
        return event
    name = remote.name if remote.names else None
    if remote.via is not None and remote.is_known:
        event.metadata.profiles = (*event.metadata.profiles, "network_proxy")
        event.proxy_endpoint = event.dst_endpoint
        event.dst_endpoint = Endpoint(ip=remote.address, port=remote.port, hostname=name)
    elif name is not None and event.dst_endpoint.hostname is None and event.unmapped.kind is not Kind.DNS:
        event.dst_endpoint = replace(event.dst_endpoint, hostname=name)
    return event
