"""Which rule files apply, and which findings are suppressed."""

from sandlatch.schemas.typed import Typed


class RulesConfig(Typed):
    pass
