"""A memory of the most recently used keys."""

from collections import OrderedDict
from typing import Generic, TypeVar

from sandlatch.schemas.uids import uid_of

V = TypeVar("V")
CAPACITY = 65_536


class Recent(Generic[V]):
    """Keys are kept as hashes, so an entry's size does not depend on what a sender wrote."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._values: OrderedDict[str, V] = OrderedDict()

    def get(self, *key: object) -> V | None:
        return self._values.get(uid_of(*key))

    def keep(self, value: V, *key: object) -> V:
        """Store the value unless the key has one already, and return the one that is stored."""
        digest = uid_of(*key)
        kept = self._values.setdefault(digest, value)
        self._values.move_to_end(digest)
        if len(self._values) > self._capacity:
            self._values.popitem(last=False)
        return kept
