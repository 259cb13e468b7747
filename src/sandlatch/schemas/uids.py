"""Identifiers derived from content, so that a retry or another runner repeats them."""

from hashlib import sha256

import msgspec

_canonical = msgspec.json.Encoder(order="sorted").encode


def canonical(*parts: object) -> bytes:
    """Encode values so that equal ones give equal bytes, whatever their key order or spacing was."""
    return _canonical(parts)


def uid_of_bytes(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def uid_of(*parts: object) -> str:
    return uid_of_bytes(_canonical(parts))
