"""Where the lake is, and how it is kept."""

from sandlatch.schemas.typed import Typed


class LakeConfig(Typed):
    pass
