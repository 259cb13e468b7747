"""One direction of a TCP connection, put back in order.

Positions count from the stream's first byte and never wrap. `_early` holds the segments beyond the first hole, sorted
and disjoint: where segments overlap, the bytes seen first win. A hole is given up when the receiver acknowledges what
lies past it, because then it was the capture that lost those bytes. The sender alone cannot make us skip ahead.
"""

from bisect import bisect_right
from collections.abc import Sequence

MAX_EARLY_BYTES = 1 << 20
MAX_EARLY_SEGMENTS = 1024
_SEGMENT_OVERHEAD_BYTES = 160

Piece = bytes | int
"""Bytes of the stream, or the number of bytes that are missing from it."""

_HALF = 1 << 31
_MASK = (1 << 32) - 1


class Stream:
    __slots__ = ("_early", "_next", "first_seq", "held", "is_acknowledged")

    def __init__(self, first_seq: int) -> None:
        self.first_seq = first_seq & _MASK
        self.held = 0
        """What the segments beyond a hole cost. It is 0 only if there are none."""
        self.is_acknowledged = False
        """Set by the owner, once the receiver is seen to acknowledge anything."""
        self._next = 0
        self._early: list[tuple[int, int, bytes]] = []

    def add(self, seq: int, data: bytes, size: int) -> tuple[int, Sequence[Piece]]:
        """Returns how many of the segment's `size` bytes are new, and whatever can now be read."""
        if not self._early and (self.first_seq + self._next - seq) & _MASK == 0:
            self._next += size
            return size, (data,) if len(data) == size else (data, size - len(data))
        start = self._position(seq)
        if start + size < 0:  # from before the capture, or before a forged SYN: unreadable, but it was sent
            return size, ()
        new = self._hold(start, start + size, data)
        pieces = self._release(self._next)
        while self.held > MAX_EARLY_BYTES or len(self._early) > MAX_EARLY_SEGMENTS:
            if self.is_acknowledged:
                self.held -= len(self._early.pop()[2]) + _SEGMENT_OVERHEAD_BYTES
            else:  # the capture has only this direction, so no acknowledgement will come
                pieces += self._release(self._early[0][0])
        return new, pieces

    def acknowledge(self, ack: int) -> Sequence[Piece]:
        return self._release(self._position(ack)) if self._early else ()

    def flush(self) -> Sequence[Piece]:
        return self._release(self._early[-1][0]) if self._early else ()

    def _position(self, seq: int) -> int:
        return self._next + ((seq - self.first_seq - self._next + _HALF) & _MASK) - _HALF

    def _hold(self, start: int, end: int, data: bytes) -> int:
        """Keep the parts of a segment that nothing covers yet."""
        early, new = self._early, 0
        at = max(start, self._next)
        index = bisect_right(early, at, key=lambda segment: segment[1])
        while at < end:
            stop = min(end, early[index][0]) if index < len(early) else end
            if at < stop:
                part = data[at - start : stop - start]
                early.insert(index, (at, stop, part))
                self.held += len(part) + _SEGMENT_OVERHEAD_BYTES
                new += stop - at
            at = early[index][1]
            index += 1
        return new

    def _release(self, skip_to: int) -> list[Piece]:
        pieces: list[Piece] = []
        count = 0
        for start, end, data in self._early:
            if start > max(self._next, skip_to):
                break
            pieces += filter(None, (start - self._next, data, end - start - len(data)))
            self.held -= len(data) + _SEGMENT_OVERHEAD_BYTES
            self._next = end
            count += 1
        del self._early[:count]
        return pieces
