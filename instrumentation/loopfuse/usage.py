"""Token counts for a call whose provider gave none to believe. Missing usage is not free usage."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import astuple

from loopfuse.request import Reply, Request
from loopfuse.sessions.links import Turn
from loopfuse_core.message import Message
from loopfuse_core.pricing import Usage

_ABSURD_TOKENS = 10**9
_BYTES_A_TOKEN = 4
_TOKENS_A_MESSAGE = 4
_TOKENS_AN_ATTACHMENT = 800
"""About what a screenshot costs. Its encoded length says nothing."""


def reported(reply: Reply) -> Usage | None:
    """The provider's counts, unless one is absurd: it would stop a good run on its budget."""
    counts = astuple(reply.usage) if reply.usage else ()
    return reply.usage if counts and min(counts) >= 0 and sum(counts) < _ABSURD_TOKENS else None


def estimate(request: Request, reply: Reply, turn: Turn) -> Usage:
    parent = turn.parent
    added = request.size - parent.size - 1 if parent else 0
    if parent and parent.tokens and request.previous_id:
        sent = parent.tokens + _tokens(request.history())
    elif parent and parent.tokens and added > 0:
        sent = parent.tokens + _tokens(islice(request.history(), added))
    else:
        sent = _tokens(request.history()) + len(repr(request.rest or "")) // _BYTES_A_TOKEN
    return Usage(sent, _tokens(reply.choices))


def _tokens(messages: Iterable[Message]) -> int:
    size = fixed = 0
    for message in messages:
        text = message.text
        size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        for call in message.calls:
            size += len(call.name) + len(str(call.arguments))
        fixed += _TOKENS_A_MESSAGE + _TOKENS_AN_ATTACHMENT * bool(message.attachments)
    return size // _BYTES_A_TOKEN + fixed
