"""The shared secret, the policy and OTLP's settings, as both sides find them.

This is the one module of core that touches the environment and the disk. The Engine never
imports it.
"""

import os
import secrets
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import platformdirs

from loopfuse_core.keys import Keyring
from loopfuse_core.policy import Policy, PolicyError


def state_folder() -> Path:
    return platformdirs.user_state_path("loopfuse")


def secret_is_set() -> bool:
    return bool(_setting("LOOPFUSE_SECRET"))


def load_keys() -> Keyring:
    return Keyring(
        _setting("LOOPFUSE_SECRET") or _local_secret(), _setting("LOOPFUSE_SECRET_PREVIOUS")
    )


def load_policy(path: Path | None = None) -> Policy:
    """The policy at `path`, else at LOOPFUSE_POLICY, else the default, in any LOOPFUSE_MODE."""
    source = path or _setting("LOOPFUSE_POLICY")
    policy = _read_policy(Path(source)) if source else Policy()
    if not (mode := _setting("LOOPFUSE_MODE")):
        return policy
    try:
        return policy.in_mode(mode.lower())
    except PolicyError as error:
        raise PolicyError(f"LOOPFUSE_MODE: {error}") from None


def _read_policy(path: Path) -> Policy:
    try:
        return Policy.from_dict(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise PolicyError(f"{path}: save the file as UTF-8, as TOML requires ({error})") from None
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"{path}: {error}") from None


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


def otlp_setting(signal: str, name: str) -> str:
    """An `OTEL_EXPORTER_OTLP_*` variable: the signal's own, or else the common one."""
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
    return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()
