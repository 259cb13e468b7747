"""Dictionaries that cannot grow without bound. They stay plain, so that state encodes as it is."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(table: dict[K, V], key: K, value: V, cap: int) -> bool:
    """Store an entry as the newest, and drop the oldest if that passes the cap. Returns whether one was dropped."""
    table.pop(key, None)
    table[key] = value
    if len(table) <= cap:
        return False
    del table[next(iter(table))]
    return True


def forget_before(times: dict[K, int], before_ns: int) -> None:
    """Expire the entries of a table whose values are times, and that `remember` keeps in order."""
    while times and times[oldest := next(iter(times))] < before_ns:
        del times[oldest]
