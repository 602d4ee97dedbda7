"""Where a model call belongs: its session, run, lane and branch."""

from msgspec import Struct

from loopfuse import scope, surroundings
from loopfuse.recent import Recent
from loopfuse.request import Request
from loopfuse.runtime import Runtime
from loopfuse.scope import Frame
from loopfuse.sessions import baggage, runs, steps
from loopfuse.sessions.links import Turn
from loopfuse.sessions.matching import Link, Search
from loopfuse.sessions.state import Session, session_id
from loopfuse.sessions.tail import Exchange, Tail
from loopfuse.surroundings import Surroundings
from loopfuse_core.message import Message
from loopfuse_core.step import MAIN_BRANCH

_MAX_LANES = 256
_SEQUEL_CHARACTERS = 8000


class Placed(Struct):
    request: Request
    frame: Frame
    around: Surroundings
    turn: Turn
    before: Turn | None
    """The last turn of this thread or task."""
    at: float
    depth: int
    tail: Tail
    delay_s: float = 0
    exempt: bool = False
    """From its session's stop."""


def known_session(runtime: Runtime, frame: Frame, conversation: str = "") -> Session | None:
    """The session that the surrounding code names, or that its root invocation already has."""
    entry, relay = scope.entry.get(), baggage.inbound()
    name = entry.name if entry else frame.conversation or conversation
    if not (name or relay):
        rooted = frame.root and frame.root.session
        return rooted if rooted and rooted.among is runtime.sessions else None
    task_type = entry.task_type if entry else ""
    if relay and (not name or session_id(name) == relay.session):
        session = runtime.sessions.named(relay.scope, relay.session, task_type)
        runs.follow(runtime, session, relay)
    else:
        session = runtime.sessions.named(runtime.scope, session_id(name), task_type)
    if entry:
        entry.session = session
    return session


def session_here(runtime: Runtime) -> Session | None:
    """For the app's own reports: the named session, or else that of this thread's last call."""
    own = own_turn(runtime)
    return known_session(runtime, scope.frame()) or (own.session if own else None)


def place(runtime: Runtime, request: Request, now: float) -> Placed:
    frame, own, around = request.frame or scope.frame(), own_turn(runtime), surroundings.current()
    history = request.history() if request.is_turn else iter(())
    tail = Tail(history, own is not None and own.session.stop is not None)
    if own and own.settle:
        own.settle()
    session = known_session(runtime, frame, request.conversation)
    hop = _hop(session) if session and session.shared else 0
    depth = hop + scope.tool_depth.get()
    if not request.is_turn:
        session = session or calling_a_tool(own) or runtime.sessions.unnamed(runtime.scope)
        exempt = runs.precedes_person(session, frame)
        turn = Turn(session, MAIN_BRANCH, None, (), 0)
        return Placed(request, frame, around, turn, own, now, depth, tail, exempt=exempt)

    link = Search(runtime.links, runtime.reader, request, tail, own, session).link()
    context = tail.marks
    is_new = not (session or link.parent)
    session = session or (link.parent.session if link.parent else _new(runtime, own, context, now))
    if frame.root:
        frame.root.session = session
    if frame.lane is not None:
        link = _along_lane(link, session, frame, tail, context)

    entered = not hop and runs.entered(session, frame, around.request_id, own)
    spoke = entered and runs.person_spoke(session, tail, own, now)
    delay_s = runs.restart_delay_s(session, own, context, now) if spoke or is_new else 0
    if spoke or (session.stop and runs.may_have_spoken(session, frame, tail, link, now)):
        runs.open_run(runtime, session, now, sure=spoke)
    if not session.stop:
        if spoke and link.parent:
            link.parent.judged = True
        elif link.exchanges and not spoke:
            link = steps.judge(runtime, session, link, request, now)
        if hop > session.deepest_hop:
            steps.judge_hop(runtime, session, hop, tail, now)

    branch = steps.branch_for(runtime, session, link.parent, relayed=hop > 0)
    turn = Turn(
        session,
        branch,
        link.parent,
        context,
        request.size,
        frame.agent,
        frame.visit,
        around.trace_id,
    )
    return Placed(request, frame, around, turn, own, now, depth, tail, delay_s)


def own_turn(runtime: Runtime) -> Turn | None:
    turn = scope.last_turn.get()
    # Context variables outlive a fork, and the Runtime does not.
    return turn if turn and turn.session.among is runtime.sessions else None


def join_lane(turn: Turn, lane: str) -> None:
    session = turn.session
    if session.lanes is None:
        session.lanes = Recent(_MAX_LANES)
    first = session.lanes.get(lane)
    if first and first.visit == turn.visit and turn.reply and not (turn.parent or first.judged):
        said = [turn.reply.text, *(str(call.arguments) for call in turn.reply.calls)]
        first.sequel = "\n".join([first.sequel, *said, ""])[-_SEQUEL_CHARACTERS:]
    else:
        session.lanes.put(lane, turn, turn.ended_at)


def _hop(session: Session) -> int:
    relay = baggage.inbound()
    return relay.depth if relay and relay.session == session.id else 0


def calling_a_tool(own: Turn | None) -> Session | None:
    return own.session if own and own.awaits_tools else None


def _new(runtime: Runtime, own: Turn | None, context: tuple[int, ...], now: float) -> Session:
    stop = own and own.streak and own.session.stop
    if own and stop and runs.is_hasty(stop, now) and own.context == context:
        return own.session  # The identical request once more.
    return runtime.sessions.unnamed(runtime.scope)


def _along_lane(
    link: Link, session: Session, frame: Frame, tail: Tail, context: tuple[int, ...]
) -> Link:
    """In a graph, a node's call continues the last node's, even with a prompt built anew."""
    if frame.lane is None or session.lanes is None or (link.parent and not link.parent.judged):
        return link
    before, newest = session.lanes.get(frame.lane), tail.newest
    if not (before and before.reply and newest) or before.judged or before.visit == frame.visit:
        return link
    if before.reply.calls and before.ran_tool:
        return link  # Its results are still to come: this is a side call, such as a summary.
    if link.parent and before.context == context:
        return link  # A router and its worker read the same history.
    return Link(before, [Exchange(before.reply, [Message("user", before.sequel + newest.text)])])
