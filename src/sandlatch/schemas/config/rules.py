"""Which rule files apply, and which findings are suppressed."""

from datetime import date, datetime
from typing import Annotated

from pydantic import Field, field_validator, model_validator

from sandlatch.schemas.config.paths import ConfigPath
from sandlatch.schemas.typed import Many, TimeNs, Typed

SUPPRESSION_SCOPES = ("rule", "subject", "cohort", "workload", "session", "task", "tenant")


class Suppression(Typed):
    """Silences the hits that fit every scope given. Each scope is a list of patterns, in which `*` is any text."""

    reason: Annotated[str, Field(min_length=1)]
    expires_ns: TimeNs = Field(alias="expires")
    """Compared with the event's time. A bare date is the start of that day in UTC."""
    rule: Many[str] = ()
    subject: Many[str] = ()
    cohort: Many[str] = ()
    workload: Many[str] = ()
    session: Many[str] = ()
    task: Many[str] = ()
    tenant: Many[str] = ()

    @field_validator("expires_ns", mode="before")
    @classmethod
    def _from_date(cls, value: object) -> object:
        is_date = isinstance(value, date) and not isinstance(value, datetime)
        return f"{value}T00:00:00Z" if is_date or (isinstance(value, str) and value[4::3] == "--") else value

    @model_validator(mode="after")
    def _has_a_scope(self) -> "Suppression":
        if not any(getattr(self, name) for name in SUPPRESSION_SCOPES):
            raise ValueError(f"a suppression needs a scope: one or more of {', '.join(SUPPRESSION_SCOPES)}")
        return self


class RulesConfig(Typed):
    paths: Many[ConfigPath] = ()
    """Rule files, and folders of them. A rule with the id of a built-in one replaces it."""
    builtin: bool = True
    placeholders: dict[str, Many[str]] = {}
    """Values for Sigma's `expand` modifier. They add to a built-in list of the same name."""
    suppressions: Many[Suppression] = ()
