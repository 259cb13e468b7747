"""What connectors remove before anything is stored or sent."""

from sandlatch.schemas.typed import Typed


class RedactionConfig(Typed):
    pass
