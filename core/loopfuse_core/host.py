"""The shared secret, as both sides find it.

This is the one module of core that touches the environment and the disk. The Engine never
imports it.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from loopfuse_core.keys import Keyring


def state_folder() -> Path:
    return platformdirs.user_state_path("loopfuse")


def secret_is_set() -> bool:
    return bool(_setting("LOOPFUSE_SECRET"))


def load_keys() -> Keyring:
    return Keyring(
        _setting("LOOPFUSE_SECRET") or _local_secret(), _setting("LOOPFUSE_SECRET_PREVIOUS")
    )


def _setting(name: str) -> str:
    # Secrets mounted from files often end in a newline on one side only.
    return os.environ.get(name, "").strip()


def _local_secret() -> str:
    path, fresh = state_folder() / "secret", secrets.token_urlsafe(32)
    try:
        if not path.exists():
            _publish(path, fresh)
        return path.read_text(encoding="utf-8").strip() or fresh
    except OSError:
        return fresh  # A read-only disk: this process protects itself alone.


def _publish(path: Path, secret: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Linking a finished file means that of two racing processes, both read the winner's secret.
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secret.encode())
        draft.flush()
        path.hardlink_to(draft.name)
