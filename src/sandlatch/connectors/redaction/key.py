"""The key of the digests. Without it, a digest cannot be used to test guesses at a secret."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from sandlatch.schemas.config.paths import state_folder
from sandlatch.schemas.errors import SandlatchError

MIN_KEY_BYTES = 32


def load_key(configured: Path | None) -> bytes:
    """Read the key, making it on first use."""
    path = configured or state_folder() / "digest.key"
    try:
        if not path.exists():
            _create(path)
        key = path.read_bytes().strip()
    except OSError as error:
        raise SandlatchError(
            f"{path}: cannot keep the digest key here: {error.strerror}; set SANDLATCH_HOME or redaction.key_file"
        ) from None
    if len(key) < MIN_KEY_BYTES:
        raise SandlatchError(f"{path}: a digest key needs {MIN_KEY_BYTES} bytes or more; delete it to have one made")
    return key


def _create(path: Path) -> None:
    """Link a finished file into place, so that racing processes all read the first one's key, and read it whole."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # mode 0600
        draft.write(secrets.token_hex(MIN_KEY_BYTES) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
