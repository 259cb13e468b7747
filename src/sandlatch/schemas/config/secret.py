"""Secrets, which the configuration names but never holds."""

import os

from pydantic import model_validator

from sandlatch.schemas.config.paths import ConfigPath
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.typed import Typed

MIN_SECRET_LENGTH = 16


class Secret(Typed):
    file: ConfigPath | None = None
    env: str | None = None
    """The name of an environment variable."""

    @model_validator(mode="after")
    def _one_place(self) -> "Secret":
        if (self.file is None) == (self.env is None):
            raise ValueError("give either 'file' or 'env'")
        return self

    def read(self) -> str:
        place = self.file or f"${self.env}"
        try:
            text = self.file.read_text("utf-8-sig") if self.file else os.environ.get(self.env or "", "")
        except OSError as error:
            raise SandlatchError(f"{place}: {error.strerror}") from None
        except UnicodeDecodeError:
            text = ""
        secret = text.strip()
        if len(secret) < MIN_SECRET_LENGTH or not (secret.isascii() and secret.isprintable()):
            raise SandlatchError(
                f"{place}: expected a secret of at least {MIN_SECRET_LENGTH} ASCII characters on one line; "
                "make one with `openssl rand -hex 32`"
            )
        return secret
