"""Identifiers derived from content, so that a retry or another runner repeats them."""

from hashlib import sha256

import msgspec

canonical_of = msgspec.json.Encoder(order="sorted").encode
"""`canonical`, for parts that are in a tuple already."""


def canonical(*parts: object) -> bytes:
    """Encode values so that equal ones give equal bytes, whatever their key order or spacing was."""
    return canonical_of(parts)


def uid_of_bytes(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def uid_of(*parts: object) -> str:
    return uid_of_bytes(canonical_of(parts))
