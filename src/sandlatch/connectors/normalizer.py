"""Turns what one source says into redacted events, bindings and rejects."""

from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import BinaryIO

import msgspec

from sandlatch.connectors import gateways, packets, sensors
from sandlatch.connectors.base import Draft, Output, Unreadable
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.reject import REJECT_VERSION, Reject
from sandlatch.schemas.uids import uid_of

_FAMILIES = (sensors, packets, gateways)


class Normalizer:
    """One for each source, since mappers keep state."""

    def __init__(
        self, config: RedactionConfig, *, network: str | None = None, trusted: bool = False, bindings: bool = True
    ) -> None:
        self._network, self._trusted, self._bindings = network, trusted, bindings
        self._mappers = [make() for family in _FAMILIES for make in family.MAPPERS]

    def read(self, stream: BinaryIO, name: str) -> Iterator[Output]:
        """Read a whole stream of any format."""
        buffered = BufferedReader(stream)  # type: ignore[type-var]
        for reader in (make() for family in _FAMILIES for make in family.READERS):
            if reader.recognises(buffered.peek(4096)[:4096]):
                yield from self.finish(reader.read(buffered), name)
                return
        data = buffered.read()
        for number, line in enumerate([data] if data.startswith((b"{\n", b"[")) else data.splitlines(), 1):
            yield from self.line(line, name, f"line {number}")

    def line(self, data: bytes, name: str, position: str) -> Iterable[Output]:
        """Read one line or message of a live source."""
        outputs: list[Output] = []
        try:
            value = msgspec.json.decode(data) if data.strip() else None
            for record in filter(None, value if isinstance(value, list) else [value]):
                if "binding" in record and self._bindings:
                    outputs.append(Binding.model_validate(record))
                elif mapper := next((mapper for mapper in self._mappers if mapper.recognises(record)), None):
                    outputs.extend(self.finish(mapper.map(record), name))
                else:
                    raise ValueError("not a record of any known sensor")
        except ValueError as error:
            outputs.extend(self.finish([Unreadable(position, str(error))], name))
        return outputs

    def finish(self, drafts: Iterable[Draft | Unreadable], name: str) -> Iterator[Output]:
        """Finish what a live binary source has mapped."""
        for draft in drafts:
            if isinstance(draft, Unreadable):
                yield Reject(REJECT_VERSION, uid_of(name, draft.position), name, draft.position, draft.reason, "")
                continue
            draft.event.metadata.uid = uid_of(*draft.identity)
            draft.event.unmapped.ids.network = self._network
            draft.event.unmapped.ids.trusted = self._trusted
            yield draft.event
