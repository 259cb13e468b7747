"""When each block came into force, as the kernel tells it. Nothing here asks sandlatch."""

import ipaddress
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator

from sandlatch.policy.netns import Namespace

_NETLINK_NETFILTER = 12
_NFTABLES_GROUP = 1 << (7 - 1)
_NEW_SET_ELEMENT = 10 << 8 | 12
_HEADER = struct.Struct("=IH10x")
_IPV4_KEY = struct.pack("=HH", 8, 1)
"""How an attribute that holds four bytes of data starts."""
_WAKE_EVERY_S = 0.2


class BlockWatch:
    """Hears nftables announce each change in a namespace, which it does only once packets meet the new rules.

    A time is taken when this thread wakes, so it can be late but never early.
    """

    def __init__(self, namespace: Namespace) -> None:
        with namespace.entered():
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        self._socket.bind((0, _NFTABLES_GROUP))
        self._elements: list[tuple[int, bytes]] = []
        self._news = threading.Condition()
        self._is_open = True
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def blocked_ns(self, address: str, wait_s: float = 0) -> int | None:
        """When an IPv4 address first became a key in a map, which is what sends its packets to a lease's rules."""
        key = _IPV4_KEY + ipaddress.IPv4Address(address).packed
        with self._news:
            return self._news.wait_for(
                lambda: next((time_ns for time_ns, element in self._elements if key in element), None), wait_s
            )

    def close(self) -> None:
        self._is_open = False
        self._thread.join()
        self._socket.close()

    def _listen(self) -> None:
        while self._is_open:
            if select.select([self._socket], [], [], _WAKE_EVERY_S)[0]:
                time_ns, datagram = time.time_ns(), self._socket.recv(1 << 16)
                with self._news:
                    self._elements += [(time_ns, element) for element in _new_elements(datagram)]
                    self._news.notify_all()


def _new_elements(datagram: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(datagram):
        length, kind = _HEADER.unpack_from(datagram, start)
        if kind == _NEW_SET_ELEMENT:
            yield datagram[start + _HEADER.size : start + length]
        start += (length + 3) & ~3
