"""JSON can say things that later stages cannot hold. One such record would stop them, so it is refused here."""

from typing import Any

import msgspec

from sandlatch.connectors.limits import MAX_DEPTH
from sandlatch.schemas.errors import BadRecordError

_pack = msgspec.msgpack.Encoder().encode


def check_numbers(value: object) -> None:
    """Spools and checkpoints are MessagePack."""
    try:
        _pack(value)
    except OverflowError:
        raise BadRecordError("a whole number does not fit in 64 bits") from None


def check_extra(extra: dict[str, Any], encoded_event: bytes) -> None:
    if encoded_event.count(b"{") + encoded_event.count(b"[") > MAX_DEPTH:
        _check_depth(extra)
    check_numbers(extra)


def _check_depth(extra: dict[str, Any]) -> None:
    """What is kept must not exhaust the stack of anything that reads it later."""
    level: list[Any] = [extra]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise BadRecordError(f"nested more than {MAX_DEPTH} levels deep")
