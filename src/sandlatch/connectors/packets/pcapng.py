"""Writing pcapng (draft-ietf-opsawg-pcapng): one section, with an interface for each link type."""

import struct
from collections.abc import Iterator, Sequence

from sandlatch.connectors.packets.frames import Frame

_SECTION, _INTERFACE, _ENHANCED_PACKET, _DECRYPTION_SECRETS = 0x0A0D0D0A, 1, 6, 10
_BYTE_ORDER_MAGIC, _TLS_KEY_LOG = 0x1A2B3C4D, 0x544C534B
_END_OF_OPTIONS, _COMMENT, _APPLICATION, _IF_TSRESOL = 0, 1, 4, 9
_NANOSECONDS = b"\x09"


def pcapng_blocks(frames: Sequence[Frame], comment: str, tls_secrets: bytes = b"") -> Iterator[bytes]:
    """`tls_secrets` are lines of a key log. They go first, since Wireshark reads a file once, in order."""
    about = _options({_COMMENT: comment.encode(errors="replace"), _APPLICATION: b"sandlatch"})
    yield _block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER_MAGIC, 1, 0, -1) + about)
    link_types = sorted({frame.link_type for frame in frames})
    for link_type in link_types:
        yield _block(_INTERFACE, struct.pack("<H6x", link_type) + _options({_IF_TSRESOL: _NANOSECONDS}))
    if tls_secrets:
        yield _block(_DECRYPTION_SECRETS, struct.pack("<II", _TLS_KEY_LOG, len(tls_secrets)) + tls_secrets)
    for frame in frames:
        interface, time = link_types.index(frame.link_type), divmod(frame.time_ns, 1 << 32)
        yield _block(_ENHANCED_PACKET, struct.pack("<5I", interface, *time, len(frame.data), frame.length) + frame.data)


def _block(block_type: int, body: bytes) -> bytes:
    body = _padded(body)
    length = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", block_type) + length + body + length


def _options(values: dict[int, bytes]) -> bytes:
    options = (*values.items(), (_END_OF_OPTIONS, b""))
    return b"".join(struct.pack("<HH", code, len(value)) + _padded(value) for code, value in options)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
