"""The policy engine's guards, approvers and outside helpers."""

from sandlatch.schemas.typed import Typed


class PolicyConfig(Typed):
    pass
