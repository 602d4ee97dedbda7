"""Telling the app of verdicts, so that it can re-plan, fall back or call a person."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from loopfuse.faults import logger
from loopfuse.partial import Partial
from loopfuse_core.verdict import Evidence, Verdict


@dataclass(frozen=True, slots=True)
class Notice:
    session_id: str
    action: str
    """`warn`, `nudge`, `block` or `stop`."""
    reason: str
    decided_by: str
    evidence: Evidence
    enforced: bool
    """False in observe mode."""
    partial: Partial | None = None
    """With a stop."""

    @classmethod
    def of(
        cls, session_id: str, verdict: Verdict, decided_by: str, partial: Partial | None = None
    ) -> Self:
        action, rule, evidence = verdict.action.value, verdict.rule, verdict.evidence
        return cls(session_id, action, rule, decided_by, evidence, verdict.enforced, partial)


Hook = Callable[[Notice], str | None]

_hooks: list[Hook] = []


def on_verdict(hook: Hook) -> Callable[[], None]:
    """Call `hook` for each verdict, in the thread or task of the session's model call.

    For a nudge or a block, text that it returns is sent to the model in place of our note.
    Returns a function that removes the hook.
    """
    _hooks.append(hook)
    return lambda: _hooks.remove(hook)


def tell(notices: Iterable[Notice]) -> str | None:
    """Returns the app's own note, if a hook gave one."""
    note = None
    for notice in notices:
        for hook in tuple(_hooks):
            try:
                answer = hook(notice)
            except Exception:
                logger.exception("loopfuse: the hook %r failed", hook)
                continue
            if isinstance(answer, str) and notice.action in ("nudge", "block"):
                note = answer
    return note
