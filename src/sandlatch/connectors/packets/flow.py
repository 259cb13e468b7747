"""One connection, from its first packet to its last event.

It opens with one event, reports the opener's payload at most once in each REPORT_NS, and ends with exactly one event
that holds the totals. Each new payload byte is in one report. A closed connection lingers, because the last ACK and
repeated resets belong in its totals. `due_ns` is when `Flow.wake` must next be called.
"""

from collections.abc import Sequence
from copy import copy

from sandlatch.connectors.base import Draft
from sandlatch.connectors.packets import mapping
from sandlatch.connectors.packets.conversation import OPENER, RESPONDER, Conversation, Message
from sandlatch.connectors.packets.dns import DnsMessage
from sandlatch.connectors.packets.http import Request
from sandlatch.connectors.packets.packet import ACK, FIN, PRODUCT, RST, SYN, TCP, UDP, Packet, mac_text
from sandlatch.connectors.packets.reassembly import Piece, Stream
from sandlatch.schemas.event import OTHER_ACTIVITY, Class, Event, Ids, Kind, NetworkActivity, Status, new_event
from sandlatch.schemas.objects import Connection, Endpoint, Traffic
from sandlatch.schemas.times import MILLISECOND, MINUTE, SECOND
from sandlatch.schemas.uids import uid_of

REPORT_NS = 250 * MILLISECOND
LINGER_NS = 2 * SECOND
HANDSHAKE_NS = 20 * SECOND
DATAGRAM_IDLE_NS = MINUTE
TCP_IDLE_NS = 15 * MINUTE

_PLAIN_QUERY_BYTES = 512
"""A longer query carries more than a name, so it is also reported as bytes sent."""
_PROTOCOL_NAMES = {1: "icmp", 2: "igmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "ipv6-icmp", 132: "sctp"}
_CLASSES: dict[str | None, Class] = {"ssh": Class.SSH, "rdp": Class.RDP}
_RDP_DISCONNECT = 7
_DNS_QUERY, _DNS_RESPONSE, _LAST_DNS_RCODE = 1, 2, 11


class Flow:
    def __init__(self, first: Packet, *, first_is_reply: bool, from_start: bool) -> None:
        link = first.link
        ends = [(first.src, first.src_port, link.src_mac), (first.dst, first.dst_port, link.dst_mac)]
        if first_is_reply:
            ends.reverse()
        self.opener = ends[OPENER][:2]
        self.owner = link.tunnel.src if link.tunnel else ends[OPENER][0]
        """Whose quota it uses. Inside a tunnel, addresses cost a sender nothing."""
        self.last_ns = self.due_ns = link.time_ns
        self.packets = [0, 0]
        self._bytes = [0, 0]
        self._ends = src, dst = [mapping.endpoint(*end, link) for end in ends]
        self._protocol = first.protocol
        self._start_ns = link.time_ns
        self._extra = mapping.link_extra(link)
        self._tunnelled = link.tunnel is not None
        self._uid = uid_of(
            "pcap", link.time_ns, first.protocol, src.ip, src.port, dst.ip, dst.port, first.seq, link.tunnel
        )
        if first.icmp:
            self._extra["icmp_type"], self._extra["icmp_code"] = first.icmp
        self._is_tcp = first.protocol == TCP and first.src_port is not None
        if self._is_tcp and not from_start:
            self._extra["mid_stream"] = True
        self._conversation = Conversation(from_start=from_start)
        self._streams: list[Stream | None] = [None, None]
        self._flags = [0, 0]
        self._idle_ns = DATAGRAM_IDLE_NS
        self._outcome: NetworkActivity | None = None
        self._announced = False
        self._messages = 0
        self._open_queries = 0
        self._unreported = self._reported = 0
        self._sent_ns = self._report_due_ns = self._quiet_until_ns = 0

    @property
    def held(self) -> int:
        """The payload bytes that wait in buffers."""
        sent, received = self._streams
        return self._conversation.held + (sent.held if sent else 0) + (received.held if received else 0)

    @property
    def is_refused(self) -> bool:
        return self._outcome is NetworkActivity.REFUSE

    @property
    def is_over(self) -> bool:
        """Whether it only lingers."""
        return self._idle_ns == LINGER_NS

    @property
    def may_resume(self) -> bool:
        return all(self.packets) and not self.is_refused and (self._is_tcp or not self.is_over)

    def is_replaced_by(self, syn: Packet) -> bool:
        """Whether a SYN starts a new connection on the same ports, rather than repeating or crossing this one's."""
        stream = self._streams[OPENER]
        if stream is None or self._side(syn) == RESPONDER:
            return self._flags[OPENER] != SYN
        return stream.first_seq != (syn.seq + 1) & 0xFFFFFFFF

    def add(self, packet: Packet) -> list[Draft]:
        side, link = self._side(packet), packet.link
        if not self.packets[side] and self._ends[side].mac is None:  # cooked captures have only the sender's
            self._ends[side].mac = mac_text(link.src_mac)
        self.packets[side] += 1
        self._bytes[side] += link.length
        if link.time_ns > self.last_ns:
            self.last_ns = link.time_ns
        drafts = self._add_segment(side, packet) if self._is_tcp else self._add_datagram(side, packet)
        if self._unreported and self.last_ns >= self._quiet_until_ns and self._conversation.is_classified:
            drafts.append(self._report())
        self._schedule()
        return drafts

    def refuse(self, error: Packet) -> None:
        self._outcome = NetworkActivity.REFUSE
        self.last_ns = max(self.last_ns, error.link.time_ns)
        self._extra["icmp_type"], self._extra["icmp_code"] = error.icmp or (None, None)

    def wake(self) -> Draft | None:
        """The report that was held back, or None if it is the connection's end that is due."""
        if not self._unreported:
            return None
        report = self._report()
        self._schedule()
        return report

    def finish(self, reason: str) -> list[Draft]:
        """`reason` is why we stopped following it, and is reported unless the packets show an end of their own."""
        drafts = []
        for side, stream in enumerate(self._streams):
            drafts += self._read(side, stream.flush() if stream else ())
        drafts += self._map(self._conversation.close())
        if self._unreported:
            drafts.append(self._report())
        only_syn = self._flags[OPENER] & (SYN | ACK) == SYN and not self.packets[RESPONDER]
        activity = self._outcome or (NetworkActivity.FAIL if only_syn else NetworkActivity.CLOSE)
        event = self._flow_event(activity, self.last_ns)
        event.traffic = self._traffic()
        event.duration = (self.last_ns - self._start_ns) // MILLISECOND
        if activity in (NetworkActivity.FAIL, NetworkActivity.REFUSE):
            event.status_id = Status.FAILURE
        if self._outcome is None:
            mapping.add_extra(event, ended=reason)
        return [*drafts, Draft(event, (self._uid, "last", self.last_ns, *self.packets))]

    def _side(self, packet: Packet) -> int:
        return OPENER if (packet.src, packet.src_port) == self.opener else RESPONDER

    def _schedule(self) -> None:
        self.due_ns = self._report_due_ns if self._unreported else self.last_ns + self._idle_ns

    def _add_segment(self, side: int, packet: Packet) -> list[Draft]:
        flags, seq = packet.flags, packet.seq
        if flags & ~self._flags[side] or not self._announced:
            self._note_flags(side, flags)
        drafts = [] if self._announced else [self._announce()]
        other = self._streams[1 - side]
        if other and flags & ACK and (pieces := other.acknowledge(packet.ack)):
            drafts += self._read(1 - side, pieces)
        if flags & SYN:
            seq += 1
        elif not packet.size:
            return drafts
        stream = self._streams[side] = self._streams[side] or Stream(seq)
        if packet.size:
            new, pieces = stream.add(seq, packet.payload, packet.size)
            if side == OPENER and new:
                self._note_sent(new)
            drafts += self._read(side, pieces)
        return drafts

    def _note_flags(self, side: int, flags: int) -> None:
        self._flags[side] |= flags
        sent, received = self._flags
        if flags & RST and self._outcome is None:
            refused = side == RESPONDER and sent & (SYN | ACK) == SYN and not received & SYN
            self._outcome = NetworkActivity.REFUSE if refused else NetworkActivity.RESET
        elif sent & received & FIN:
            self._outcome = self._outcome or NetworkActivity.CLOSE
        established = (sent | received) & ACK
        self._idle_ns = LINGER_NS if self._outcome else TCP_IDLE_NS if established else HANDSHAKE_NS

    def _add_datagram(self, side: int, packet: Packet) -> list[Draft]:
        message = self._conversation.datagram(packet) if self._protocol == UDP and packet.payload else None
        drafts = []
        if message:
            self._open_queries += -1 if message.is_response else 1
            self._idle_ns = HANDSHAKE_NS if self._open_queries > 0 else LINGER_NS
        if not message or (side == OPENER and packet.size > _PLAIN_QUERY_BYTES):
            if not self._announced:
                drafts.append(self._announce())
            if side == OPENER and packet.size:
                self._note_sent(packet.size)
        return drafts + self._map([message]) if message else drafts

    def _note_sent(self, size: int) -> None:
        if not self._unreported:
            self._report_due_ns = (
                self._quiet_until_ns if self._quiet_until_ns > self.last_ns else self.last_ns + REPORT_NS
            )
        self._unreported += size
        self._sent_ns = self.last_ns

    def _announce(self) -> Draft:
        self._announced = True
        return Draft(self._flow_event(NetworkActivity.OPEN, self.last_ns), (self._uid, "open"))

    def _report(self) -> Draft:
        event = self._flow_event(NetworkActivity.TRAFFIC, self._sent_ns)
        event.unmapped.sent, event.cumulative_traffic = self._unreported, self._traffic()
        self._reported += self._unreported
        self._unreported = 0
        self._quiet_until_ns = self._sent_ns + REPORT_NS
        return Draft(event, (self._uid, "sent", self._sent_ns, self._reported))

    def _read(self, side: int, pieces: Sequence[Piece]) -> list[Draft]:
        drafts = []
        for piece in pieces:
            if messages := self._conversation.feed(side, piece):
                drafts += self._map(messages)
        return drafts

    def _map(self, messages: Sequence[Message]) -> list[Draft]:
        drafts = []
        for message in messages:
            self._messages += 1
            identity = (self._uid, self.last_ns, self._messages)
            if isinstance(message, DnsMessage):
                drafts += self._map_dns(message, identity)
            elif isinstance(message, Request):
                event = self._http_event(message.method)
                mapping.map_request(event, message)
                drafts.append(Draft(event, (*identity, message.method, message.url.hostname)))
            else:
                event = self._http_event(message.asked.method if message.asked else None)
                mapping.map_response(event, message)
                drafts.append(Draft(event, (*identity, message.code)))
        return drafts

    def _map_dns(self, message: DnsMessage, identity: tuple[object, ...]) -> list[Draft]:
        """One event for each question, so that a second cannot hide behind the first."""
        drafts = []
        for number, query in enumerate(message.questions or [None]):
            activity = _DNS_RESPONSE if message.is_response else _DNS_QUERY
            event = self._event(Class.DNS, activity, Kind.DNS, self.last_ns)
            event.app_protocol_name = "mdns" if event.app_protocol_name == "mdns" else "dns"
            event.query = query
            if message.is_response:
                event.answers = () if number else message.answers
                event.rcode_id = message.rcode if message.rcode <= _LAST_DNS_RCODE else OTHER_ACTIVITY
            drafts.append(Draft(event, (*identity, number, query.hostname if query else None)))
        return drafts

    def _http_event(self, method: str | None) -> Event:
        activity = mapping.HTTP_ACTIVITIES.get(method, OTHER_ACTIVITY) if method else 0
        event = self._event(Class.HTTP, activity, Kind.HTTP, self.last_ns)
        event.app_protocol_name = "http"
        if activity == OTHER_ACTIVITY:
            event.activity_name = method
        return event

    def _flow_event(self, activity: int, time_ns: int) -> Event:
        class_uid = _CLASSES.get(self._conversation.protocol, Class.NETWORK)
        if class_uid is Class.RDP and activity != NetworkActivity.TRAFFIC:  # that class numbers its activities apart
            activity = _RDP_DISCONNECT
        event = self._event(class_uid, activity, Kind.FLOW, time_ns)
        event.tls = copy(self._conversation.tls)
        if self._conversation.extra:
            mapping.add_extra(event, **self._conversation.extra)
        return event

    def _event(self, class_uid: int, activity: int, kind: Kind, time_ns: int) -> Event:
        src, dst = self._ends
        ids = Ids(address=src.ip, peer_address=dst.ip, hearsay=self._tunnelled)
        event = new_event(PRODUCT, class_uid, activity, kind, time_ns, ids)
        # Later stages write to an event's parts, so no two events share one.
        event.src_endpoint = Endpoint(src.ip, src.port, src.mac, vlan_uid=src.vlan_uid)
        event.dst_endpoint = Endpoint(dst.ip, dst.port, dst.mac, vlan_uid=dst.vlan_uid)
        flags = self._flags[OPENER] | self._flags[RESPONDER] if self._is_tcp else None
        event.connection_info = Connection(0, _PROTOCOL_NAMES.get(self._protocol), self._protocol, self._uid, flags)
        event.app_protocol_name = self._conversation.protocol
        event.unmapped.extra = dict(self._extra) if self._extra else None
        return event

    def _traffic(self) -> Traffic:
        (bytes_out, bytes_in), (packets_out, packets_in) = self._bytes, self.packets
        return Traffic(bytes_in + bytes_out, bytes_in, bytes_out, packets_in + packets_out, packets_in, packets_out)
