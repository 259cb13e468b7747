"""Which enforcers run, and how each reaches what it controls."""

from sandlatch.schemas.typed import Typed


class EnforcersConfig(Typed):
    pass
