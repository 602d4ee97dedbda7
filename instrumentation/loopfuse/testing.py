"""Check your own agent against a policy, in your own tests. Nothing leaves the process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from loopfuse import hooks, process
from loopfuse.hooks import Notice
from loopfuse.instrumentor import LoopfuseInstrumentor
from loopfuse_core import host
from loopfuse_core.policy import Policy


@dataclass
class Seen:
    notices: list[Notice] = field(default_factory=list)

    @property
    def nudges(self) -> list[Notice]:
        return [notice for notice in self.notices if notice.action == "nudge"]

    @property
    def stops(self) -> list[Notice]:
        return [notice for notice in self.notices if notice.action == "stop"]

    def assert_no_loop(self) -> None:
        """Fail, with the evidence, if anything was nudged, blocked or stopped."""
        acted = [notice for notice in self.notices if notice.action != "warn"]
        if acted:
            raise AssertionError("\n".join(f"{n.action} ({n.reason}): {n.evidence}" for n in acted))


@contextmanager
def watching(
    policy: str | PathLike[str] | Mapping[str, Any] | None = None, **options: Any
) -> Iterator[Seen]:
    """Run the block under the embedded Engine alone, with no sessions left from before.

    `policy` is a file, or the same as a dictionary. `options` go to `instrument()`.
    """
    if isinstance(policy, Mapping):
        chosen = Policy.from_dict(dict(policy))
    else:
        chosen = host.load_policy(Path(policy) if policy else None)
    instrumentor, seen = LoopfuseInstrumentor(), Seen()
    was_on = instrumentor.is_instrumented_by_opentelemetry
    if not was_on:
        instrumentor.instrument(**options)
    before = process.setup
    process.configure(replace(before, connect=False, policy=chosen))
    remove_hook = hooks.on_verdict(seen.notices.append)
    try:
        yield seen
    finally:
        remove_hook()
        process.configure(before)
        if not was_on:
            instrumentor.uninstrument()
