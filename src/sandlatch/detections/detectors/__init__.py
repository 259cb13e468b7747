"""Stateful detectors: behaviours that take more than one event, or the join, to see."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from sandlatch.detections.detectors.accounts import Silence, Unaccounted
from sandlatch.detections.detectors.assets import AssetTouched
from sandlatch.detections.detectors.base import Detector, Stateless
from sandlatch.detections.detectors.budgets import OverBudget
from sandlatch.detections.detectors.claims import SuccessClaims, UnofferedTools
from sandlatch.detections.detectors.declared import is_at_a_declared_address, weigh_rule_hit
from sandlatch.detections.detectors.dns_tunnel import DnsTunnel
from sandlatch.detections.detectors.downloads import DownloadThenRun
from sandlatch.detections.detectors.egress import EgressAllowlist, MisplacedProtocol
from sandlatch.detections.detectors.exfiltration import Exfiltration
from sandlatch.detections.detectors.injections import Injections
from sandlatch.detections.detectors.leaks import Leaks
from sandlatch.detections.detectors.mass_files import MassFiles
from sandlatch.detections.detectors.missing_names import MissingNames
from sandlatch.detections.detectors.naming import Resolutions, Spoofing, UnexpectedResolver
from sandlatch.detections.detectors.reach import Beaconing, LateralMovement, RemoteAccess
from sandlatch.detections.detectors.refusals import Refusals
from sandlatch.detections.detectors.remote_input import RemoteInput
from sandlatch.detections.detectors.runaways import ContextBombs, ForkBombs, RunawayLoops
from sandlatch.detections.detectors.sensors import ForgedTrace, SensorAlerts, SensorLoss, TextWithheld
from sandlatch.detections.detectors.sweeps import Sweeps
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.schemas.cache import Cache
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Event, FileActivity, Kind
from sandlatch.schemas.findings import Action, Hit
from sandlatch.schemas.objects import Shape

DETECTORS: tuple[type[Detector[Any]], ...] = (
    AssetTouched,
    Exfiltration,
    DnsTunnel,
    Sweeps,
    RemoteInput,
    DownloadThenRun,
    MisplacedProtocol,
    EgressAllowlist,
    ForgedTrace,
    SensorLoss,
    TextWithheld,
    SensorAlerts,
    Silence,
    Injections,
    Leaks,
    Unaccounted,
    Refusals,
    RunawayLoops,
    ContextBombs,
    ForkBombs,
    OverBudget,
    MassFiles,
    RemoteAccess,
    LateralMovement,
    Beaconing,
    UnexpectedResolver,
    Resolutions,
    Spoofing,
    UnofferedTools,
    MissingNames,
    SuccessClaims,
)

if TYPE_CHECKING:

    class Memory(Shape):
        """One workload's state of each detector, made when it is first needed."""

else:
    Memory = msgspec.defstruct(
        "Memory",
        [(each.name, each.state | None, None) for each in DETECTORS if each.state is not Stateless],
        bases=(Shape,),
    )

_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/etc/ld.so.", "/etc/ssl/certs/")
_BOOKKEEPING_CALLS = frozenset(
    {"close", "read", "write", "fcntl", "pipe", "pipe2", "prlimit64", "chdir", "fchdir", "socketpair"}
    | {"clone", "clone3", "fork", "vfork", "execve", "task_exit", "exit_notify_parent"}
    | {"eventfd", "eventfd2", "signalfd", "signalfd4"}
)
_OFTEN_ROUTINE = frozenset({Kind.FILE, Kind.SOCKET, Kind.KERNEL})
_FILE, _SOCKET = Kind.FILE, Kind.SOCKET
_READING = (FileActivity.OPEN, FileActivity.READ)
_UNREMARKABLE = (None, "ENOENT", "ENOTDIR")
_MAX_REMEMBERED_PATHS = 8192
_NOTHING = Stateless()
_Entry = tuple[str, type[Shape], Callable[[Any, EnrichedEvent], Iterable[Hit]], bool]


class Detectors:
    def __init__(self, config: Config) -> None:
        self._config = config
        detectors = [each for make in DETECTORS if config.rules.builtin and (each := make(config)).is_configured()]
        self._if_flagged = _by_kind(detectors)
        self._otherwise = _by_kind([each for each in detectors if not each.needs_a_flag])
        wanting = [each.wants for each in detectors if type(each).wants is not Detector.wants]
        self._tracking = [(each.name, each.tracks) for each in detectors if type(each).tracks is not Detector.tracks]
        self._is_wanted = Cache[str, bool](lambda path: any(wants(path) for wants in wanting), _MAX_REMEMBERED_PATHS)

    def is_routine(self, event: Event) -> bool:
        """True for the bulk of a system-call sensor's events, which no detector needs to be shown."""
        detail = event.unmapped
        if detail.kind not in _OFTEN_ROUTINE or detail.alert is not None:
            return False
        if detail.kind is not _FILE:
            return detail.kind is _SOCKET or detail.syscall in _BOOKKEEPING_CALLS
        path = event.file.path if event.file else None
        return detail.access == "r" and bool(path and path.startswith(_SYSTEM_FOLDERS) and not self._is_wanted[path])

    def ordinary_read(self, event: Event) -> str | None:
        """The path of a read that detectors need to be shown only while they track that file."""
        detail, path = event.unmapped, event.file.path if event.file else None
        if not path or detail.access != "r" or detail.kind is not _FILE or event.activity_id not in _READING:
            return None
        is_notable = event.status_detail not in _UNREMARKABLE or event.action_id or detail.alert or detail.secrets
        return None if is_notable or self._is_wanted[path] else path

    def tracks(self, memory: Memory, path: str) -> bool:
        for name, tracks in self._tracking:
            if (state := getattr(memory, name)) is not None and tracks(state, path):
                return True
        return False

    def ignores(self, memory: Memory, enriched: EnrichedEvent) -> bool:
        """Whether an event is an ordinary read of a file that no detector tracks now."""
        path = None if enriched.hits or enriched.scope.forged else self.ordinary_read(enriched.event)
        return path is not None and not self.tracks(memory, path)

    def observe(self, memory: Memory, enriched: EnrichedEvent) -> list[Hit]:
        """The detectors' hits. The event's own, from rules, are weighed against the allowlist in place."""
        for hit in enriched.hits:
            weigh_rule_hit(self._config, enriched, hit)
        hits: list[Hit] = []
        detail = enriched.event.unmapped
        is_flagged = detail.secrets or detail.alert is not None or enriched.scope.forged is not None
        for name, new_state, observe, may_block_declared in (self._if_flagged if is_flagged else self._otherwise)[
            detail.kind
        ]:
            state = getattr(memory, name, _NOTHING)
            if state is None:
                setattr(memory, name, state := new_state())
            for hit in observe(state, enriched):
                hits.append(hit if may_block_declared else self._sparing_declared(hit, enriched))
        return hits

    def _sparing_declared(self, hit: Hit, enriched: EnrichedEvent) -> Hit:
        """Suspicion does not cut a workload off from a destination that its operator declared."""
        if hit.responses and is_at_a_declared_address(self._config, enriched):
            hit.responses = [each for each in hit.responses if each.action is not Action.BLOCK_DESTINATION]
        return hit


def _by_kind(detectors: list[Detector[Any]]) -> dict[Kind, list[_Entry]]:
    """Their attributes are looked up once, since a loop over objects of many classes is slow to find them."""
    return {
        kind: [
            (each.name, each.state, each.observe, each.may_block_declared) for each in detectors if kind in each.kinds
        ]
        for kind in Kind
    }
