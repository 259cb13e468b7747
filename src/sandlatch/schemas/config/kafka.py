"""The broker, and the Flink cluster that runs the engine."""

from sandlatch.schemas.typed import Typed


class KafkaConfig(Typed):
    pass


class FlinkConfig(Typed):
    pass
