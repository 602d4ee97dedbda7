"""All that we ever say to a model. It is built from a verdict's fields, never from its text."""

import json
import re

from loopfuse_core.message import Message
from loopfuse_core.step import ErrorClass
from loopfuse_core.verdict import Action, Verdict

_PLAIN_NAME = re.compile(r"[\w.\-]{1,64}")

_WHAT_TO_DO = {
    ErrorClass.NONE: "Use what you already have, or take a different step.",
    ErrorClass.TRANSIENT: (
        "The failure looks temporary, and trying again at once does not help. "
        "Wait before another try, or go another way."
    ),
    ErrorClass.PERMANENT: (
        "The failure looks permanent, so the same call will fail again. Use another tool or source."
    ),
    ErrorClass.INVALID_ARGUMENTS: (
        "The arguments are being rejected. Read the error and the tool's schema, and correct them."
    ),
}
_WAY_OUT = "Change approach or re-plan. If you cannot finish, say so and report what you found."


class Refusal(str):
    """What a tool that was not run returns: JSON for the model to read."""

    __slots__ = ()


def nudge(verdict: Verdict, reply: Message) -> str:
    names = dict.fromkeys(call.name for call in reply.calls if _PLAIN_NAME.fullmatch(call.name))
    what = f"called {', '.join(list(names)[:5])}" if names else "repeated yourself"
    count = len(verdict.evidence.turns)
    often = f"in {count} recent turns" if count > 1 else "again"
    outcome = "the same failure" if verdict.error else "nothing new"
    last = " This run will be stopped if that goes on." if verdict.action is Action.BLOCK else ""
    return (
        f"[loopfuse] You have {what} {often} with {outcome} as the result.{last} "
        f"{_WHAT_TO_DO[verdict.error]} {_WAY_OUT}"
    )


def _refusal(reason: str, action: str, *, retryable: bool = False) -> Refusal:
    fields = {"ok": False, "error_type": "loopfuse.blocked", "reason": reason}
    return Refusal(json.dumps(fields | {"retryable": retryable, "action": action}))


REPEATED = _refusal(
    "repeated", f"This exact call keeps getting nowhere, so it was not run. {_WAY_OUT}"
)
STOPPED = _refusal("stopped", "This run was stopped before the call was made.")
NOT_APPROVED = _refusal("not_approved", "The call was not approved. Do not send it again.")
CIRCUIT_OPEN = _refusal(
    "circuit_open", "This tool is failing for everyone. Try later, or use another.", retryable=True
)
