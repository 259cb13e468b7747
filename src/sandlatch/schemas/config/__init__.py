"""The configuration file. Each section is defined beside its own kind, in this package."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from sandlatch.schemas.config.capture import CaptureConfig
from sandlatch.schemas.config.detection import Asset, Cohort, Credential, DetectionConfig, NetworkConfig
from sandlatch.schemas.config.enforcers import EnforcersConfig
from sandlatch.schemas.config.kafka import FlinkConfig, KafkaConfig
from sandlatch.schemas.config.lake import LakeConfig
from sandlatch.schemas.config.models import ModelsConfig
from sandlatch.schemas.config.paths import BASE_FOLDER
from sandlatch.schemas.config.policy import PolicyConfig
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.config.rules import RulesConfig
from sandlatch.schemas.config.sources import ServerConfig, Source, TelemetryConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.scope import DEFAULT_COHORT
from sandlatch.schemas.typed import Many, Typed, problems

CONFIG_VERSION = 1
_UNDECLARED = Cohort()


class Config(Typed):
    version: int = CONFIG_VERSION
    cohorts: dict[str, Cohort] = {}
    """Settings for each cohort. Those of `default` apply to every cohort that has no entry."""
    credentials: Many[Credential] = ()
    assets: Many[Asset] = ()
    network: NetworkConfig = NetworkConfig()
    detection: DetectionConfig = DetectionConfig()
    rules: RulesConfig = RulesConfig()
    models: ModelsConfig = ModelsConfig()
    redaction: RedactionConfig = RedactionConfig()
    sources: Many[Source] = ()
    server: ServerConfig = ServerConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
    kafka: KafkaConfig | None = None
    flink: FlinkConfig = FlinkConfig()
    capture: CaptureConfig | None = None
    lake: LakeConfig = Field(LakeConfig(), validate_default=True)
    policy: PolicyConfig = PolicyConfig()
    enforcers: EnforcersConfig = EnforcersConfig()

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != CONFIG_VERSION:
            raise ValueError(f"this release reads configuration format {CONFIG_VERSION}, not {version}")
        return version

    @field_validator("lake")
    @classmethod
    def _packets_attached(cls, lake: LakeConfig, info: ValidationInfo) -> LakeConfig:
        capture: CaptureConfig | None = info.data.get("capture")
        if capture is None:
            return lake
        if lake.location and capture.folder.resolve().is_relative_to(Path(lake.location).expanduser().resolve()):
            raise ValueError("capture.folder is inside it; packets are not redacted, so keep them elsewhere")
        return lake.model_copy(update={"attachments": tuple(dict.fromkeys((*lake.attachments, capture.folder)))})

    def cohort(self, name: str) -> Cohort:
        return self.cohorts.get(name) or self.cohorts.get(DEFAULT_COHORT) or _UNDECLARED

    def with_rules(self, paths: Iterable[Path], *, builtin: bool = True) -> "Config":
        """Apply the command line's `--rules` and `--no-builtin-rules`."""
        changes = {"paths": (*self.rules.paths, *map(Path.absolute, paths)), "builtin": self.rules.builtin and builtin}
        return self.model_copy(update={"rules": self.rules.model_copy(update=changes)})


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would settle by silently dropping the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: Path | None) -> Config:
    """Read a YAML or JSON configuration; with no path, the defaults. Relative paths in it start at its folder."""
    if path is None:
        return Config()
    try:
        data = yaml.load(path.read_bytes(), _Loader)
        return Config.model_validate(data, context={BASE_FOLDER: path.resolve().parent})
    except OSError as error:
        raise SandlatchError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; if a value starts with *, put it in quotes" if "alias" in f"{error.context} {error.problem}" else ""
        raise SandlatchError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise SandlatchError(f"{path}: not text in UTF-8 or UTF-16; save it as UTF-8") from None
    except ValidationError as error:
        raise SandlatchError("\n".join(f"{path}: {problem}" for problem in problems(error))) from None
