"""Canonical forms of the ids that the join compares, whichever sensor or person wrote them."""

import ipaddress
import re
from functools import lru_cache

CONTAINER_DIGITS = 12
"""Falco keeps no more of a container id than this, so containers are compared on it."""

_USUAL_TRACEPARENT_CHARS = 55
_HEX = re.compile(r"[0-9a-f]+")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?")


def container_id(text: str) -> str:
    """Strip a runtime's prefix, as in `containerd://`. Hex ids are lower-cased; runsc also allows plain names."""
    name = text.strip().rpartition("://")[2]
    lower = name.lower()
    return lower if _HEX.fullmatch(lower) else name


@lru_cache(maxsize=16384)
def container_key(container: str) -> str:
    """The key that containers are compared on. A name that is not hex is kept whole, as names share prefixes."""
    return container[:CONTAINER_DIGITS] if _HEX.fullmatch(container) else container


@lru_cache(maxsize=16384)
def address(text: str) -> str:
    """The canonical form of an IP address, with IPv4-mapped ones as plain IPv4. Raises ValueError."""
    parsed = ipaddress.ip_address(text.strip().strip("[]").partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def is_address(text: str) -> bool:
    if text[:1].isalpha() and ":" not in text:  # a name, which would be slow to refuse
        return False
    try:
        address(text)
    except ValueError:
        return False
    return True


def is_loopback(canonical_address: str) -> bool:
    """Whether a connection to this address stays in the sandbox. Linux takes the unspecified address as loopback."""
    return canonical_address.startswith("127.") or canonical_address in ("::1", "0.0.0.0", "::")


def hostname(text: str) -> str:
    return text.strip().rstrip(".").lower()


def split_host_port(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:443`, `[::1]:443` or a bare IPv6 address. A port that is not one stays in the host."""
    host, colon, port = text.rpartition(":")
    has_port = colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535
    if has_port and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return text.strip("[]"), None


def join_host_port(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_traceparent(text: str | None) -> tuple[str, str] | tuple[None, None]:
    """The trace id and span id of a W3C `traceparent`, or two Nones if it is absent or malformed."""
    if not text:
        return None, None
    return (_traceparent if len(text) <= _USUAL_TRACEPARENT_CHARS else _traceparent.__wrapped__)(text)


@lru_cache(maxsize=4096)
def _traceparent(text: str) -> tuple[str, str] | tuple[None, None]:
    """Parse a `traceparent`. It is cached because every process of a tool call has the same one."""
    match = _TRACEPARENT.fullmatch(text.strip().lower())
    return (match[1], match[2]) if match else (None, None)


def hex_id(value: str | None, digits: int) -> str | None:
    """A W3C trace or span id in lower case, or None if the value is not one."""
    if value is None or len(value) != digits:
        return None
    lower = value.lower()
    return lower if _HEX.fullmatch(lower) and lower.strip("0") else None
