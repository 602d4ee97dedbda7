"""The loop that has no history to link: the identical request for the identical reply."""

from loopfuse import surroundings
from loopfuse.request import Request
from loopfuse.sessions.links import Streak, Turn
from loopfuse_core.message import Message
from loopfuse_core.verdict import Evidence

LIMIT = 100
"""Far above what sampling or voting asks of one prompt."""
_PAUSE_S = 1


def extend(turn: Turn, before: Turn | None, request: Request, began_at: float) -> Evidence | None:
    """Count `turn` into its thread's or task's streak. Returns evidence at the limit."""
    if not (before and before.context == turn.context and before.reply and turn.reply):
        return None
    if began_at - before.ended_at >= _PAUSE_S or _said(before.reply) != _said(turn.reply):
        return None
    if turn.parent is before or (turn.visit and turn.visit != before.visit):
        return None  # The Engine sees these, or they are separate pieces of work.
    # Only now is the whole request read.
    digest = hash((before.session.progress, repr(request.rest), *map(_said, request.history())))
    around = surroundings.current()
    trace_id = around.trace_id if around.request_id else 0
    earlier = before.streak or Streak(1, digest, trace_id)
    if (earlier.digest, earlier.trace_id) != (digest, trace_id):
        return None
    turn.streak = Streak(earlier.length + 1, digest, trace_id)
    if turn.streak.length != LIMIT:
        return None
    return Evidence(f"The identical request got the identical reply {LIMIT} times running.")


def _said(message: Message) -> tuple[object, ...]:
    calls = [(call.name, str(call.arguments)) for call in message.calls]
    return message.text, *message.attachments, *calls
