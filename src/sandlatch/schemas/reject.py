"""A record that could not be read, kept with its reason."""

import msgspec

from sandlatch.schemas.objects import Shape

REJECT_VERSION = 1


class Reject(Shape):
    reject: int
    """The format's version."""
    uid: str
    file: str
    """The file, or the name of the live source."""
    position: str
    """Such as `line 12`, `packet 3` or `byte 4096`."""
    reason: str
    record: str
    """The start of the record, redacted."""


decode_reject = msgspec.json.Decoder(Reject).decode
