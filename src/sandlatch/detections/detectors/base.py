"""The shape of a stateful detector."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Kind
from sandlatch.schemas.findings import Hit, Signature
from sandlatch.schemas.objects import Shape

S = TypeVar("S", bound=Shape)


class Stateless(Shape):
    """The state of a detector that needs none."""


class Detector(ABC, Generic[S]):
    """Sees one workload's events, and keeps what it needs of them in a capped struct that is stored for it.

    It runs in both lanes, so it must tolerate events that are slightly out of order, and must not report in the early
    lane (`not enriched.settled`) what an event still on its way could excuse.
    """

    name: ClassVar[str]
    """The key of its state in checkpoints, so it never changes."""
    state: ClassVar[type[Shape]] = Stateless
    kinds: ClassVar[frozenset[Kind]]
    signatures: ClassVar[tuple[Signature, ...]]
    needs_a_flag: ClassVar[bool] = False
    """It is shown only the events that have a sensor's alert, a redacted secret or a forged trace."""
    may_block_declared: ClassVar[bool] = False
    """It asks to block only on proof. Other detectors' requests are dropped for a destination that is declared."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def is_configured(self) -> bool:
        """False if the configuration gives it nothing to look for. It is then shown no event."""
        return True

    def wants(self, path: str) -> bool:
        """Ask to be shown every read of a file. Other reads are shown only where `tracks` asks."""
        return False

    def tracks(self, state: S, path: str) -> bool:
        """Ask to be shown a read because of what the workload has done. One under /usr and the like is never shown."""
        return False

    @abstractmethod
    def observe(self, state: S, enriched: EnrichedEvent) -> Iterable[Hit]: ...
