"""Frames in, events out. It reads no clock: time passes with each frame, and with `tick` when there are none.

State is bounded for each source address and in all. A source over its quota loses its own connections. When the whole
table is full, those that nobody answered go first, which is all that a flood from forged addresses can make.
"""

import heapq
from collections import OrderedDict
from itertools import count

from sandlatch.connectors.base import Draft, Unreadable
from sandlatch.connectors.packets.conversation import RESPONDER
from sandlatch.connectors.packets.dns import parse_dns
from sandlatch.connectors.packets.flow import DATAGRAM_IDLE_NS, Flow
from sandlatch.connectors.packets.frames import Frame
from sandlatch.connectors.packets.http import REQUEST_LINE, STATUS_LINE
from sandlatch.connectors.packets.layers import LINK_TYPES, MALFORMED, Decoded, Decoder
from sandlatch.connectors.packets.mapping import map_neighbour
from sandlatch.connectors.packets.packet import ACK, ICMP, ICMPV6, PRODUCT, RST, SYN, TCP, UDP, Packet, ip_text
from sandlatch.schemas.event import Class, Ids, Kind, new_event
from sandlatch.schemas.times import END_OF_TIME, SECOND, checked_time

MAX_FLOWS = 65536
MAX_FLOWS_PER_SOURCE = 4096
MAX_HELD_BYTES = 256 << 20
MAX_HELD_BYTES_PER_SOURCE = 16 << 20
_LOSS_REPORT_NS = 10 * SECOND
_ECHO_REPLIES = frozenset({(ICMP, (0, 0)), (ICMPV6, (129, 0))})
_FIRST_UNPRIVILEGED_PORT, _FIRST_EPHEMERAL_PORT = 1024, 32768

_Key = tuple[object, ...]


class _Source:
    """One address's share of the table, least recently active first."""

    def __init__(self) -> None:
        self.keys: OrderedDict[_Key, None] = OrderedDict()
        self.held = 0


class _Entry:
    __slots__ = ("flow", "held", "source", "timer_ns")

    def __init__(self, flow: Flow, source: _Source) -> None:
        self.flow, self.source = flow, source
        self.held = 0
        self.timer_ns = END_OF_TIME


class Dissector:
    def __init__(self) -> None:
        self._decoder = Decoder()
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self._sources: dict[bytes, _Source] = {}
        self._unanswered: OrderedDict[_Key, None] = OrderedDict()
        self._past_openers: OrderedDict[_Key, tuple[bytes, int | None]] = OrderedDict()
        self._timers: list[tuple[int, int, _Key]] = []
        self._timer_order = count()
        self._held = 0
        self._frames = 0
        self._start_ns: int | None = None
        self._refused_link_types: set[int] = set()
        self._next_loss_report_ns = 0

    def feed(self, frame: Frame) -> list[Draft | Unreadable]:
        self._frames += 1
        if frame.link_type not in LINK_TYPES:
            if frame.link_type in self._refused_link_types:
                return []
            self._refused_link_types.add(frame.link_type)
            return [self._unreadable(f"link type {frame.link_type} is not supported; all its packets are skipped")]
        try:
            checked_time(frame.time_ns)
        except ValueError as error:
            return [self._unreadable(str(error))]
        output: list[Draft | Unreadable] = [*self.tick(frame.time_ns)]
        try:
            decoded = self._decoder.decode(frame)
        except MALFORMED as error:
            output.append(self._unreadable(str(error) if isinstance(error, ValueError) else "a header is cut short"))
        else:
            output += self._take(decoded)
        return output

    def tick(self, now_ns: int) -> list[Draft]:
        """Report what was held back, and end idle connections. Call it a few times a second on a quiet link."""
        drafts = self._take(self._decoder.expire(now_ns)) if self._decoder.fragments.waiting else []
        while self._timers and self._timers[0][0] <= now_ns:
            timer_ns, _, key = heapq.heappop(self._timers)
            entry = self._entries.get(key)
            if entry is None or entry.timer_ns != timer_ns:
                continue
            if entry.flow.due_ns <= timer_ns:
                report = entry.flow.wake()
                if report is None:
                    drafts += self._finish(key, "idle")
                    continue
                drafts.append(report)
            self._set_timer(key, entry)
        return drafts

    def close(self) -> list[Draft]:
        drafts = self._take(self._decoder.expire(END_OF_TIME))
        for key in list(self._entries):
            drafts += self._finish(key, "end of capture")
        return sorted(drafts, key=lambda draft: draft.event.unmapped.time_ns)

    def _unreadable(self, reason: str) -> Unreadable:
        return Unreadable(f"packet {self._frames}", reason)

    def _take(self, decoded: Decoded) -> list[Draft]:
        drafts = []
        for item in decoded:
            if not isinstance(item, Packet):
                drafts.append(map_neighbour(item))
            elif item.refused and item.refused.src == item.dst and (key := _key(item.refused)) in self._unanswered:
                self._entries[key].flow.refuse(item)
                drafts += self._finish(key, "refused")
            else:
                drafts += self._follow(item)
        return drafts

    def _follow(self, packet: Packet) -> list[Draft]:
        key = _key(packet)
        drafts = []
        entry = self._entries.get(key)
        if entry and packet.flags & (SYN | ACK) == SYN and entry.flow.is_replaced_by(packet):
            drafts, entry = self._finish(key, "ports reused"), None
        if entry is None:
            flow = self._new_flow(key, packet)
            drafts += self._make_room(flow.owner, packet.link.time_ns)
            entry = self._entries[key] = _Entry(flow, self._sources.setdefault(flow.owner, _Source()))
            entry.source.keys[key] = self._unanswered[key] = None
        else:
            self._entries.move_to_end(key)
            entry.source.keys.move_to_end(key)
        flow = entry.flow
        drafts += flow.add(packet)
        if flow.packets[RESPONDER] == 1:
            self._unanswered.pop(key, None)
        if packet.flags & RST and flow.is_refused:
            return drafts + self._finish(key, "refused")
        if flow.due_ns < entry.timer_ns:
            self._set_timer(key, entry)
        if packet.size and (growth := flow.held - entry.held):
            self._charge(entry, growth)
            if growth > 0 and (entry.source.held > MAX_HELD_BYTES_PER_SOURCE or self._held > MAX_HELD_BYTES):
                drafts += self._evict(key, packet.link.time_ns)
        return drafts

    def _new_flow(self, key: _Key, packet: Packet) -> Flow:
        past_opener = self._past_openers.pop(key, None)
        if self._start_ns is None:
            self._start_ns = packet.link.time_ns
        if packet.flags & SYN:
            return Flow(packet, first_is_reply=bool(packet.flags & ACK), from_start=True)
        if past_opener:
            is_reply = past_opener != (packet.src, packet.src_port)
        elif packet.protocol == TCP or packet.link.time_ns - self._start_ns < DATAGRAM_IDLE_NS:
            is_reply = _looks_like_reply(packet)
        else:  # we would have seen the request, and guessing would let a sender hide behind a low port
            is_reply = False
        from_start = packet.protocol != TCP and not is_reply and not past_opener
        return Flow(packet, first_is_reply=is_reply, from_start=from_start)

    def _set_timer(self, key: _Key, entry: _Entry) -> None:
        """Timers are never removed: one that is not its entry's `timer_ns` is ignored, and swept out in time."""
        entry.timer_ns = entry.flow.due_ns
        heapq.heappush(self._timers, (entry.timer_ns, next(self._timer_order), key))
        if len(self._timers) > 4 * len(self._entries) + 1024:
            self._timers = sorted((one.timer_ns, next(self._timer_order), k) for k, one in self._entries.items())

    def _charge(self, entry: _Entry, growth: int) -> None:
        entry.held += growth
        entry.source.held += growth
        self._held += growth

    def _make_room(self, owner: bytes, now_ns: int) -> list[Draft]:
        source = self._sources.get(owner)
        if source and len(source.keys) >= MAX_FLOWS_PER_SOURCE:
            return self._evict(next(iter(source.keys)), now_ns)
        if len(self._entries) >= MAX_FLOWS:
            return self._evict(next(iter(self._unanswered or self._entries)), now_ns)
        return []

    def _evict(self, key: _Key, now_ns: int) -> list[Draft]:
        flow = self._entries[key].flow
        drafts = self._finish(key, "evicted")
        if flow.is_over or now_ns < self._next_loss_report_ns:
            return drafts
        self._next_loss_report_ns = now_ns + _LOSS_REPORT_NS
        address = ip_text(flow.owner)
        event = new_event(PRODUCT, Class.APPLICATION_ERROR, 1, Kind.LOSS, now_ns, Ids(address=address))
        event.message = "Connections were ended early to keep the packet sensor within its memory limits"
        return [*drafts, Draft(event, ("pcap", "evicted", now_ns, address))]

    def _finish(self, key: _Key, reason: str) -> list[Draft]:
        entry = self._entries.pop(key)
        flow = entry.flow
        self._charge(entry, -entry.held)
        self._unanswered.pop(key, None)
        del entry.source.keys[key]
        if not entry.source.keys:
            del self._sources[flow.owner]
        if flow.may_resume:  # after a long silence or a forged reset, it must keep its direction
            self._past_openers[key] = flow.opener
            if len(self._past_openers) > MAX_FLOWS:
                self._past_openers.popitem(last=False)
        return flow.finish(reason)


def _key(packet: Packet) -> _Key:
    """The same in both directions. A tunnel is a space of its own, so a forged one cannot touch a real connection."""
    tunnel = packet.link.tunnel
    outer = frozenset((tunnel.src, tunnel.dst)) if tunnel else None
    src, dst = (packet.src, packet.src_port), (packet.dst, packet.dst_port)
    return (packet.protocol, outer, src, dst) if src < dst else (packet.protocol, outer, dst, src)


def _looks_like_reply(packet: Packet) -> bool:
    """Guess the direction of a connection whose start was not captured: by its payload, and failing that its ports."""
    src_port, dst_port, payload = packet.src_port, packet.dst_port, packet.payload
    if src_port is None or dst_port is None:
        return (packet.protocol, packet.icmp) in _ECHO_REPLIES
    if packet.protocol == UDP:
        if not src_port < _FIRST_UNPRIVILEGED_PORT <= dst_port:
            return False
        message = parse_dns(payload)
        return message is None or message.is_response
    if REQUEST_LINE.match(payload) or (payload.startswith(b"\x16\x03") and payload[5:6] == b"\x01"):
        return False
    return bool(STATUS_LINE.match(payload)) or src_port < min(dst_port, _FIRST_EPHEMERAL_PORT)
