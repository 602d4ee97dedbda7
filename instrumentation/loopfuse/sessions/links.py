"""Which earlier call does this one continue?

A bare loop over a client has no ids and no root span, so the history is all there is. Each reply
is indexed by its tool-call ids, or else its text, and found again when a later request holds it.
Where that could be either of two conversations, it is neither.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from loopfuse.recent import Recent
from loopfuse.request import Request
from loopfuse.sessions.tail import Exchange, Tail
from loopfuse_core.message import Message

if TYPE_CHECKING:
    from loopfuse.sessions.state import Session

MAX_TURNS = 20_000
_MAX_LOOKALIKES = 256
"""Turns kept under one key. Their own threads and tasks still find those that are pushed out."""
_DISTINCTIVE_CHARACTERS = 40
"""Shorter replies, such as "Done." or a label, are given to many conversations."""
_CATCH_UP_UNNAMED = 8
_CATCH_UP_NAMED = 32
"""How many turns back to look when other workers have served the latest ones."""


@dataclass(slots=True, eq=False)
class Turn:
    """One model call, kept until the conversation has moved on from it."""

    session: "Session"
    branch: int
    parent: "Turn | None"
    context: tuple[int, ...]
    """Marks of its request's last messages."""
    size: int
    agent: str = ""
    visit: str = ""
    trace_id: int | None = None
    """Of the span around the call, if there is one."""
    reply: Message | None = None
    ended_at: float = 0
    keys: list[object] = field(default_factory=list)
    prompt: tuple[int, int] = (0, 0)
    """The length and hash of a final user message, which a scratchpad would extend."""
    tokens: int = 0
    """Of its request and reply, from which the next request's can be estimated."""
    judged: bool = False
    """Its Step has been made. A request sent again, or a fork, makes no second one."""
    ran_tool: bool = False
    sequel: str = ""
    """What later calls in the same visit of a node replied, which counts as part of its result."""
    children: int = 0
    has_heir: bool = False
    """One continuation inherits the branch; any other starts its own."""
    note: str | None = None
    """The nudge for requests that continue it."""
    blocked: frozenset[int] = frozenset()
    streak: "Streak | None" = None
    settle: Callable[[], object] | None = None
    """While its stream is open: finishes the call if the app has read to the end of the reply."""


class Streak(NamedTuple):
    """The identical request and reply, again and again from one thread or task."""

    length: int
    digest: int
    trace_id: int


class Link(NamedTuple):
    parent: Turn | None
    exchanges: list[Exchange]
    """Oldest first. The first is the parent's, if there is one."""


NO_LINK = Link(None, [])


class Links:
    def __init__(self) -> None:
        self._by_key: dict[object, list[Turn]] = {}
        self._turns: Recent[Turn, None] = Recent(MAX_TURNS, on_drop=self._unindex)
        self._stopped: Recent[Turn, None] = Recent(MAX_TURNS, on_drop=self._unindex)

    def add(self, turn: Turn, keys: list[object]) -> None:
        turn.keys = keys
        for key in keys:
            alike = self._by_key.setdefault(key, [])
            alike.append(turn)
            if len(alike) > _MAX_LOOKALIKES:
                del alike[0]
        self._turns.put(turn, None, turn.ended_at)
        # The parent stays, for side calls on the same history, such as a guardrail's.
        if turn.parent and turn.parent.parent:
            self._turns.drop(turn.parent.parent)
            turn.parent.parent = None

    def pin(self, turn: Turn, now: float) -> None:
        """Keep a stopped session's last turn, however many new sessions come."""
        self._turns.pop(turn)
        self._stopped.put(turn, None, now)

    def only(self, key: object) -> Turn | None:
        """The one conversation that is waiting for this, if there is just one."""
        waiting = [turn for turn in self._by_key.get(key, ()) if not turn.judged]
        return waiting[0] if len(waiting) == 1 else None

    def find(
        self, request: Request, tail: Tail, own: Turn | None, within: "Session | None"
    ) -> Link:
        """`own` is this thread's or task's last turn, and `within` the session, if it is known."""
        if own and not (own.reply and within in (None, own.session)):
            own = None
        if request.previous_id or request.conversation:
            return self._kept_by_provider(request, own, within)
        unseen: list[Exchange] = []
        depth = _CATCH_UP_NAMED if within and within.latest else _CATCH_UP_UNNAMED
        for exchange, before in islice(tail.exchanges(), depth):
            unseen.insert(0, exchange)
            if parent := self._match(exchange.reply, request, tail, before, own, within):
                return Link(parent, unseen)
            if len(unseen) == 1 and own and _rewrites(own, exchange.reply, tail.context(before)):
                return Link(own, unseen)
            if not unseen[-1].reply.calls:
                break  # Text alone may be a worked example, and is no sign of another worker.
        if own and (exchange_in_prompt := _scratchpad(own, tail.at(0))):
            return Link(own, [exchange_in_prompt])
        return Link(None, unseen[-1:])

    def _kept_by_provider(
        self, request: Request, own: Turn | None, within: "Session | None"
    ) -> Link:
        if not request.previous_id:
            parent = within.latest if within else None
        elif own and request.previous_id in own.keys:
            parent = own
        else:
            parent = _one_conversation(self._alike(request.previous_id, within))
        if not (parent and parent.reply):
            return NO_LINK
        answers = [message for message in request.history() if message.role in ("user", "tool")]
        return Link(parent, [Exchange(parent.reply, answers[::-1])])

    def _match(
        self,
        reply: Message,
        request: Request,
        tail: Tail,
        before: int,
        own: Turn | None,
        within: "Session | None",
    ) -> Turn | None:
        key = reply_key(reply)
        alike = self._alike(key, within)
        own = own if own and key in own.keys else None
        if not (alike or own):
            return None
        context = tail.context(before)
        if own and _agree(own.context, context):
            return own
        if agreeing := [turn for turn in alike if _agree(turn.context, context)]:
            return _one_conversation([turn for turn in agreeing if not turn.judged] or agreeing)
        # The messages before the reply were trimmed or summarised: the reply alone must do.
        if not (turn := _one_conversation(alike)):
            return None
        sent_again = turn.size == request.size and turn.context == tail.context()
        has_ids = bool(reply.calls and reply.calls[0].id)
        ours = (own or within) and len(reply.text) >= _DISTINCTIVE_CHARACTERS
        return turn if (has_ids or ours) and not sent_again else None

    def _alike(self, key: object, within: "Session | None") -> list[Turn]:
        turns = self._by_key.get(key, [])
        return [turn for turn in turns if turn.session is within] if within else turns

    def _unindex(self, turn: Turn, _: None) -> None:
        for key in turn.keys:
            alike = self._by_key.get(key, [])
            if turn in alike:
                alike.remove(turn)
            if not alike:
                self._by_key.pop(key, None)


def reply_key(reply: Message) -> int:
    # The last call alone, since some apps put each result straight after its call; and not the
    # arguments, which frameworks parse and write out again.
    if reply.calls:
        return hash((reply.calls[-1].id, reply.calls[-1].name))
    return hash(reply.text.strip())


def _one_conversation(turns: list[Turn]) -> Turn | None:
    """The latest, unless they are from several sessions."""
    return turns[-1] if len({turn.session for turn in turns}) == 1 else None


def _agree(then: tuple[int, ...], now: tuple[int, ...]) -> bool:
    """Whether these follow the same messages. A sliding window may have cut the oldest."""
    return bool(now) and then[: len(now)] == now


def _rewrites(own: Turn, reply: Message, context: tuple[int, ...]) -> bool:
    """Whether the app put an edited copy of this thread's last reply into its history."""
    if not (own.reply and context and own.context == context):
        return False
    said, kept = own.reply.text.strip(), reply.text.strip()
    return min(len(said), len(kept)) >= _DISTINCTIVE_CHARACTERS / 2 and (
        kept in said or said in kept
    )


def _scratchpad(own: Turn, prompt: Message | None) -> Exchange | None:
    """The exchange, where the whole run is one prompt that grows by each reply and its result."""
    length, digest = own.prompt
    if not (prompt and own.reply and 0 < length < len(prompt.text)):
        return None
    said = own.reply.text.strip()
    _, found, observation = prompt.text[length:].partition(said) if said else ("", "", "")
    if not found or hash(prompt.text[:length]) != digest:
        return None
    return Exchange(own.reply, [Message("user", observation)])
