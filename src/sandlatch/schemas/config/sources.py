"""Live sources, the HTTP server and sandlatch's own metrics."""

from sandlatch.schemas.typed import Typed


class Source(Typed):
    pass


class ServerConfig(Typed):
    pass


class TelemetryConfig(Typed):
    pass
