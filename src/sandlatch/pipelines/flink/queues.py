"""The engine's queues, backed by a change log in Flink's list state.

Every change is appended to the log before the call returns, so a checkpoint always holds the queues as they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

import zstandard

from sandlatch.engine.keyed import EncodedQueues, Item, Timed
from sandlatch.engine.state import STATE_VERSION, encode_state, state_decoder
from sandlatch.schemas.objects import Shape


class _Change(Shape):
    version: int
    added: Mapping[str, list[Timed[bytes]]] = {}
    taken_until_ns: Mapping[str, int] = {}


_decode_change = state_decoder(_Change)


class LoggedQueues(EncodedQueues[Item]):
    def __init__(self, change_log: Any, decode: Callable[[bytes], Item]) -> None:
        super().__init__(decode)
        self._log = change_log
        self._logged_bytes = 0
        for entry in change_log.get():
            change = _decode_change(zstandard.decompress(entry) if entry.startswith(zstandard.FRAME_HEADER) else entry)
            super().add_encoded(change.added)
            super().take_encoded(change.taken_until_ns)
            self._logged_bytes += len(entry)

    def add_encoded(self, items: Mapping[str, list[Timed[bytes]]]) -> None:
        before = self.size
        super().add_encoded(items)
        self._logged_bytes += self.size - before
        self._log.add(encode_state(_Change(STATE_VERSION, added=items)))

    def take_encoded(self, until: Mapping[str, int]) -> Mapping[str, list[bytes]]:
        before, taken = self.size, super().take_encoded(until)
        self._logged_bytes += before - self.size
        if self._logged_bytes > self.size:
            self._compact()
        elif taken:
            self._log.add(encode_state(_Change(STATE_VERSION, taken_until_ns=until)))
        return taken

    def _compact(self) -> None:
        """Rewrite the log, once its changes outweigh the queues. One key's items are alike, so they compress well."""
        compress = zstandard.ZstdCompressor(level=-1).compress
        changes = (_Change(STATE_VERSION, added={key: queue}) for key, queue in self.by_key.items())
        self._log.update([compress(encode_state(change)) for change in changes])
        self._logged_bytes = 0


class CachedQueues(LoggedQueues[Item]):
    """Keeps each item's object as well, which saves decoding it. `take` then gives that, and not a copy.

    `size` counts only the encoded form, so these queues take several times that in memory.
    """

    def __init__(self, change_log: Any, decode: Callable[[bytes], Item]) -> None:
        super().__init__(change_log, decode)
        self._objects: dict[int, Item] = {}
        """By the identity of the bytes in the queue."""

    def add(self, items: Mapping[str, list[Timed[Item]]]) -> None:
        encoded = {key: [(time, encode_state(item)) for time, item in new] for key, new in items.items()}
        self.add_encoded(encoded)
        for key, new in items.items():
            self._objects.update((id(data), item) for (_, data), (_, item) in zip(encoded[key], new, strict=True))

    def take(self, until: Mapping[str, int]) -> Mapping[str, list[Item]]:
        return {
            key: [self._objects.pop(id(data), None) or self._decode(data) for data in taken]
            for key, taken in self.take_encoded(until).items()
        }
