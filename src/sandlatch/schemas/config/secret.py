"""Secrets, which the configuration names but never holds."""

import os
from typing import Any

from pydantic import model_validator

from sandlatch.schemas.config.paths import ConfigPath
from sandlatch.schemas.documents import DocumentError, decoded
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.typed import Typed

MIN_SECRET_LENGTH = 16


class Secret(Typed):
    file: ConfigPath | None = None
    env: str | None = None
    """The name of an environment variable."""

    @model_validator(mode="before")
    @classmethod
    def _not_the_secret_itself(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("say where the secret is, as {file: PATH} or {env: NAME}")
        return data

    @model_validator(mode="after")
    def _one_place(self) -> "Secret":
        if (self.file is None) == (self.env is None):
            raise ValueError("give either 'file' or 'env'")
        return self

    def read(self) -> str:
        """A secret that guards something of ours, and so must be strong."""
        secret = self._text().strip()
        if len(secret) < MIN_SECRET_LENGTH or not (secret.isascii() and secret.isprintable()):
            raise SandlatchError(
                f"{self._place}: expected a secret of at least {MIN_SECRET_LENGTH} ASCII characters on one line; "
                "make one with `openssl rand -hex 32`"
            )
        return secret

    def read_as_issued(self) -> str:
        """A secret whose form is another system's choice, such as a broker's password or a key of several lines."""
        if secret := self._text().rstrip("\r\n"):
            return secret
        raise SandlatchError(f"{self._place}: expected a secret, as UTF-8 text")

    @property
    def _place(self) -> str:
        return str(self.file or f"${self.env}")

    def _text(self) -> str:
        try:
            return decoded(self.file.read_bytes()) if self.file else os.environ.get(self.env or "", "")
        except OSError as error:
            raise SandlatchError(f"{self._place}: {error.strerror}") from None
        except DocumentError:
            return ""
