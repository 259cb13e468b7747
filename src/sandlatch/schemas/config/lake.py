"""Where the lake is, and how it is kept."""

from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from sandlatch.schemas.config.paths import BASE_FOLDER, ConfigPath
from sandlatch.schemas.typed import Many, RetentionNs, Typed


class LakeConfig(Typed):
    location: Annotated[str, Field(min_length=1)] | None = None
    """Where a live run writes: a folder, or `s3://bucket/prefix`."""
    retention: Annotated[RetentionNs, Field(gt=0)] | None = None
    """How long records are kept, by their own time. With none, for ever."""
    signing_key: ConfigPath | None = None
    """An Ed25519 private key in PEM. With none, one is made in the state folder."""
    attachments: Many[ConfigPath] = ()
    """Folders of packets and snapshots. What one holds under a workload's name goes into that workload's bundles."""

    @field_validator("location")
    @classmethod
    def _beside_the_config(cls, location: str | None, info: ValidationInfo) -> str | None:
        base = (info.context or {}).get(BASE_FOLDER)
        if location is None or base is None or "://" in location or location.startswith("~"):
            return location
        return str(base / location)
