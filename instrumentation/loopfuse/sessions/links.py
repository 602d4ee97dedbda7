"""Recent turns, indexed by what a later request would hold of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from loopfuse.recent import Recent
from loopfuse.sessions.state import MAX_STOPPED_SESSIONS, Session
from loopfuse_core.message import Message

MAX_TURNS = 10_000
_MAX_LOOKALIKES = 256
"""Turns kept under one key. Their own threads and tasks still find those that are pushed out."""


@dataclass(slots=True, eq=False)  # Not a Struct, whose fields are slow to set.
class Turn:
    """One model call, kept until the conversation has moved on from it."""

    session: Session
    branch: int
    parent: Turn | None
    context: tuple[int, ...]
    """Marks of its request's last messages."""
    size: int
    agent: str = ""
    visit: str = ""
    trace_id: int = 0
    """Of the span around the call, if there is one."""
    reply: Message | None = None
    ended_at: float = 0
    keys: tuple[object, ...] = ()
    prompt: tuple[int, int] = (0, 0)
    """The length and hash of a final user message, which a scratchpad would extend."""
    tokens: int = 0
    """Of its request and reply, from which the next request's can be estimated."""
    cost_usd: float = 0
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
    streak: Streak | None = None
    settle: Callable[[], object] | None = None
    """While its stream is open: finishes the call if the app has read to the end of the reply."""

    @property
    def awaits_tools(self) -> bool:
        return bool(self.reply and self.reply.calls) and not self.judged


class Streak(NamedTuple):
    """The identical request and reply, again and again from one thread or task."""

    length: int
    digest: int
    trace_id: int


class Links:
    def __init__(self) -> None:
        self._by_key: dict[object, list[Turn]] = {}
        self._turns: Recent[Turn, None] = Recent(MAX_TURNS, on_drop=self._unindex)
        self._stopped: Recent[Turn, None] = Recent(MAX_STOPPED_SESSIONS, on_drop=self._unindex)

    def add(self, turn: Turn, keys: tuple[object, ...]) -> None:
        if turn.keys:
            self._unindex(turn, None)
        turn.keys = keys
        for key in keys:
            if key in self._by_key:
                self._by_key[key].append(turn)
                del self._by_key[key][:-_MAX_LOOKALIKES]
            else:
                self._by_key[key] = [turn]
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

    def alike(self, key: object, within: Session | None) -> list[Turn]:
        turns = self._by_key.get(key, [])
        return [turn for turn in turns if turn.session is within] if within else turns

    def _unindex(self, turn: Turn, _: None) -> None:
        for key in turn.keys:
            alike = self._by_key.get(key, [])
            if turn in alike:
                alike.remove(turn)
            if not alike:
                self._by_key.pop(key, None)
