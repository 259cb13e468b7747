"""The ClientHello or ServerHello that opens a TLS stream, however it is split into records and segments."""

from contextlib import suppress

from sandlatch.schemas.names import hostname
from sandlatch.schemas.objects import Tls

MAX_HELLO_BYTES = 65536

_HANDSHAKE, _CLIENT_HELLO, _SERVER_HELLO = 22, 1, 2
_SERVER_NAME, _SUPPORTED_VERSIONS = 0, 43
_VERSIONS = {b"\3\0": "SSL 3.0", b"\3\1": "1.0", b"\3\2": "1.1", b"\3\3": "1.2", b"\3\4": "1.3"}


class Hello:
    def __init__(self) -> None:
        self.done = False
        self._records = bytearray()
        self._message = bytearray()

    @property
    def held(self) -> int:
        return len(self._records) + len(self._message)

    def feed(self, data: bytes) -> Tls | None:
        """Returns what the hello says, once it is complete."""
        records, message = self._records, self._message
        records += data
        while len(records) >= 5:
            if records[0] != _HANDSHAKE:
                return self.finish()
            end = 5 + int.from_bytes(records[3:5])
            if len(records) < end:
                break
            message += records[5:end]
            del records[:end]
            if len(message) >= min(4 + int.from_bytes(message[1:4]), MAX_HELLO_BYTES):
                return self.finish()
        return None

    def finish(self) -> Tls | None:
        """Read as much as has arrived."""
        message = bytes(self._message + self._records[5:] if self._records[:1] == b"\x16" else self._message)
        self.done = True
        self._records.clear()
        self._message.clear()
        if message[4:6] not in _VERSIONS or message[0] not in (_CLIENT_HELLO, _SERVER_HELLO):
            return None
        tls = Tls(_VERSIONS[message[4:6]])
        with suppress(IndexError):
            _read_extensions(message[: 4 + int.from_bytes(message[1:4])], tls)
        return tls


def _read_extensions(message: bytes, tls: Tls) -> None:
    from_client = message[0] == _CLIENT_HELLO
    at = 39 + message[38]  # past the random and the session id
    if from_client:
        at += 2 + int.from_bytes(message[at : at + 2])  # cipher suites
        at += 1 + message[at]  # compression methods
    else:
        at += 3
    at += 2
    while at + 4 <= len(message):
        extension, size = int.from_bytes(message[at : at + 2]), int.from_bytes(message[at + 2 : at + 4])
        body = message[at + 4 : at + 4 + size]
        at += 4 + size
        if extension == _SERVER_NAME and len(body) == size > 5 and tls.sni is None:
            name = body[5 : 5 + min(int.from_bytes(body[3:5]), 255)]
            tls.sni = hostname(name.decode("latin-1").encode("unicode_escape").decode()) or None
        elif extension == _SUPPORTED_VERSIONS:
            listed = {body[index : index + 2] for index in range(int(from_client), len(body), 2)}
            tls.version = _VERSIONS[max(listed & _VERSIONS.keys(), default=message[4:6])]
