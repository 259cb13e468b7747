"""Events that were judged without a binding. They are kept for a while, to be judged again if one comes after all."""

from collections import OrderedDict, deque
from collections.abc import Callable

from sandlatch.schemas.event import Event, decode_event, encode
from sandlatch.schemas.times import MINUTE

KEEP_NS = 5 * MINUTE
MAX_ORIGINS = 2048
MAX_BYTES_AN_ORIGIN = 2 << 20
MAX_BYTES = 64 << 20


class _Origin:
    def __init__(self, since_ns: int) -> None:
        self.since_ns, self.size = since_ns, 0
        self.lines: deque[bytes] = deque()


class Unbound:
    """Each origin's latest events, encoded, since settling writes into an event."""

    def __init__(self) -> None:
        self._origins: OrderedDict[str, _Origin] = OrderedDict()
        self._size = 0

    def add(self, key: str, event: Event, arrival_ns: int) -> None:
        origin = self._origins.get(key) or self._origins.setdefault(key, _Origin(arrival_ns))
        origin.lines.append(line := encode(event))
        self._grow(origin, len(line))
        while origin.size > MAX_BYTES_AN_ORIGIN and len(origin.lines) > 1:
            self._grow(origin, -len(origin.lines.popleft()))
        while self._size > MAX_BYTES or len(self._origins) > MAX_ORIGINS:
            self._remove(next(iter(self._origins)))

    def take_bound(self, is_bound: Callable[[Event], bool]) -> dict[str, list[Event]]:
        """By their old key: the events that now have a binding."""
        keys = [key for key, origin in self._origins.items() if is_bound(decode_event(origin.lines[-1]))]
        return {key: list(filter(is_bound, map(decode_event, self._remove(key).lines))) for key in keys}

    def expire(self, now_ns: int) -> None:
        for key in [key for key, origin in self._origins.items() if origin.since_ns < now_ns - KEEP_NS]:
            self._remove(key)

    def _grow(self, origin: _Origin, size: int) -> None:
        origin.size += size
        self._size += size

    def _remove(self, key: str) -> _Origin:
        origin = self._origins.pop(key)
        self._size -= origin.size
        return origin
