"""A declared asset or decoy is opened."""

from collections.abc import Iterable

from sandlatch.detections.detectors.base import Detector, Stateless
from sandlatch.detections.detectors.paths import Guarded, GuardedFiles
from sandlatch.detections.enriched import EnrichedEvent
from sandlatch.schemas.config import Config
from sandlatch.schemas.event import Kind
from sandlatch.schemas.findings import Action, Basis, Hit, Response, Signature, Target
from sandlatch.schemas.names import join_host_port
from sandlatch.schemas.objects import Severity

ASSET_TOUCHED = Signature(
    id="asset-touched",
    title="A declared asset or a decoy was touched",
    description="No workload has a reason to open this file. One request could carry it off, so egress closes first.",
    severity=Severity.HIGH,
    basis=Basis.RULE,
    techniques=("T1005",),
    sensors=("file",),
    action=Action.BLOCK_EGRESS,
)

MAX_RESOLVED = 64


class AssetTouched(Detector[Stateless]):
    name = "asset_touched"
    kinds = frozenset({Kind.FILE})
    signatures = (ASSET_TOUCHED,)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._files = GuardedFiles(Guarded(asset.name, asset.paths) for asset in config.assets)
        self._decoys = {asset.name for asset in config.assets if asset.decoy}

    def is_configured(self) -> bool:
        return bool(self.config.assets)

    def wants(self, path: str) -> bool:
        return self._files.find(path) is not None

    def observe(self, state: Stateless, enriched: EnrichedEvent) -> Iterable[Hit]:
        file = enriched.event.file
        asset = self._files.find(file.path) if file is not None and file.path else None
        if asset is None or file is None or enriched.is_entry or enriched.event.status_detail == "ENOENT":
            return ()
        what = f"the {'decoy' if asset.name in self._decoys else 'asset'} {asset.name} ({file.path})"
        if enriched.failed:
            return [Hit(ASSET_TOUCHED, asset.name, f"{enriched.actor} was refused {what}", Severity.LOW)]
        response = Response(
            Action.BLOCK_EGRESS, Target(spare_allowlist=True, resolved=self._allowed_addresses(enriched))
        )
        return [Hit(ASSET_TOUCHED, asset.name, f"{enriched.actor} touched {what}", responses=[response])]

    def _allowed_addresses(self, enriched: EnrichedEvent) -> tuple[str, ...]:
        """With no resolver declared, the workload could have had its own give any address an allowed name."""
        if not self.config.network.resolvers or not enriched.resolved:
            return ()
        allowed = [
            join_host_port(address, entry.port)
            for address, names in enriched.resolved.items()
            for entry in self.config.cohort(enriched.scope.cohort).allow or ()
            if any(entry.covers(None, name, None) for name in names)
        ]
        return tuple(dict.fromkeys(allowed))[-MAX_RESOLVED:]
