"""The policy in force, read again whenever its file changes. A bad one leaves the old in force."""

import logging
import os
from pathlib import Path

from loopfuse_core.host import load_policy
from loopfuse_core.policy import PolicyError
from loopfuse_processor.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


class PolicyFile:
    def __init__(self, path: Path | None, metrics: Metrics) -> None:
        self._path = path
        self._reloads = metrics.policy_reloads
        self._loaded = self._seen = self._version()
        self.policy = load_policy(path)
        self.error: str | None = None

    def refresh(self) -> bool:
        """Whether there is a new policy. Call it about once a second."""
        # Only a file that has stood still since the last call is read: half of one may be valid.
        previous, self._seen = self._seen, self._version()
        if self._seen != previous or self._seen == self._loaded:
            return False
        self._loaded = self._seen
        try:
            self.policy, self.error = load_policy(self._path), None
        except PolicyError as error:
            self.error = str(error)
            self._reloads["failed"] += 1
            log.error("the old policy stays in force: %s", error)
            return False
        self._reloads["ok"] += 1
        log.info("reloaded the policy from %s", self._path)
        return True

    def _version(self) -> tuple[int, ...] | None:
        try:
            stat = os.stat(self._path or "")  # noqa: PTH116
        except OSError:
            return None
        return stat.st_ino, stat.st_mtime_ns, stat.st_size
