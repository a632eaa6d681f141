"""Encrypts a sandbox's variables, which must outlast the server, so that a copy of the state folder gives none away."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.fernet import Fernet, InvalidToken
from platformdirs import user_data_path

from harness.errors import SandboxError
from harness.protocol import codec


def key_path() -> Path:
    """It does not move with `HARNESS_HOME`."""
    return user_data_path("harness-kit-keys") / "variables.key"


def seal(variables: dict[str, str]) -> str:
    try:
        if not key_path().exists():
            _make_key()
        return Fernet(key_path().read_bytes()).encrypt(codec.dumps(variables)).decode()
    except (OSError, ValueError) as error:
        raise SandboxError(f"The sandbox's env cannot be stored with the key {key_path()}: {error}") from None


def unseal(sealed: str) -> dict[str, str] | None:
    """None if the key is missing, or is another."""
    try:
        return dict(codec.loads(Fernet(key_path().read_bytes()).decrypt(sealed)))
    except (OSError, ValueError, InvalidToken):
        return None


def _make_key() -> None:
    key_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=key_path().parent, buffering=0) as draft, suppress(FileExistsError):
        draft.write(Fernet.generate_key())
        os.link(draft.name, key_path())  # of servers that race, one wins
