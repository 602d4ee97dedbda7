"""A run is a session's work since a person last spoke. This tells when one has."""

import os

from loopfuse import ladder, scope, surroundings
from loopfuse.runtime import Runtime
from loopfuse.scope import Entry, Frame
from loopfuse.sessions.baggage import Relay
from loopfuse.sessions.links import Turn
from loopfuse.sessions.matching import Link
from loopfuse.sessions.state import Session, Stop
from loopfuse.sessions.tail import Tail
from loopfuse_core.step import Opening

PAUSE_S = 5
"""A person takes longer than this to read of a stop and answer it. A retry loop does not."""
_FREE_GUESSES = 3
_FREE_RESTARTS = 3
_LONGEST_RESTART_DELAY_S = 30


def entered(session: Session, frame: Frame, request_id: int, own: Turn | None) -> bool:
    """Whether this call is the first of a new way into the agent. Each way counts once."""
    if is_new := request_id not in (0, session.server_span_id):
        session.server_span_id = request_id
    if (block := scope.entry.get()) and not block.used:
        is_new |= _use(block)
    if frame.root and not frame.root.used:
        # A chain that a tool invokes is a root to its framework, but no person started it.
        in_tool = scope.tool_depth.get() or (own and own.session is session and own.awaits_tools)
        is_new |= _use(frame.root) and not in_tool
    return is_new


def person_spoke(session: Session, tail: Tail, own: Turn | None, now: float) -> bool:
    """Of a call that has `entered`: whether it has a user's new message at the end."""
    newest, stop = tail.newest, session.stop
    from_user = newest is not None and newest.role == "user"
    if not stop or stop.words_of_user is None:
        return from_user and not (stop and own and own.streak and is_hasty(stop, now))
    if (words := tail.last_words_of_user()) != stop.words_of_user:
        # In a shared session the person may have spoken at another worker, some turns ago.
        return from_user or (session.shared and bool(words))
    # The same words: a person who tries again, unless they are what the loop itself was sending.
    is_the_loop = session.fed_by_user or (own and own.streak)
    return from_user and not (is_the_loop and is_hasty(stop, now))


def precedes_person(session: Session, frame: Frame) -> bool:
    """Whether a person's message may be about to lift the stop, as after the search in RAG."""
    if not session.stop or ladder.stopped_by_operator(session):
        return False
    unused = any(entry and not entry.used for entry in (scope.entry.get(), frame.root))
    return unused or surroundings.current().request_id not in (0, session.server_span_id)


def restart_delay_s(
    session: Session, own: Turn | None, context: tuple[int, ...], now: float
) -> float:
    """For a run's first call, when the app keeps starting the same stopped work afresh.

    It may be another user with the same prompt, so it is slowed and not refused.
    """
    last = session if session.stop or not own else own.session
    if not (last.stop and is_hasty(last.stop, now) and last.first_context == context):
        session.restarts, session.first_context = 0, context
        return 0
    session.restarts, session.first_context = last.restarts + 1, context
    excess = session.restarts - _FREE_RESTARTS
    return min(2.0 ** min(excess, 10), _LONGEST_RESTART_DELAY_S) if excess > 0 else 0


def may_have_spoken(session: Session, frame: Frame, tail: Tail, link: Link, now: float) -> bool:
    """A guess, for a stopped conversation that goes on with a new user message."""
    stop, newest = session.stop, tail.newest
    if not (stop and link.parent and newest and newest.role == "user") or frame.root:
        return False
    if tail.last_words_of_user() == stop.words_of_user:
        return False
    doubtful = session.fed_by_user or session.guessed_openings >= _FREE_GUESSES
    return not (doubtful and is_hasty(stop, now))


def open_run(runtime: Runtime, session: Session, now: float, *, sure: bool) -> None:
    if ladder.stopped_by_operator(session):
        return
    was_stopped = session.stop is not None
    session.open_run(now)
    session.guessed_openings = 0 if sure else session.guessed_openings + 1
    if sure:
        _forget_run(session)
    ladder.observe(runtime, session, Opening(now, sure), urgent=was_stopped)


def follow(runtime: Runtime, session: Session, relay: Relay) -> None:
    """Take a new run from the service where the person spoke, which reports it."""
    session.shared = True
    if relay.run_began_at > session.run_began_at and not ladder.stopped_by_operator(session):
        ladder.lift(runtime, session, relay.run_began_at)
        _forget_run(session)


def _forget_run(session: Session) -> None:
    session.main_taken, session.deepest_hop = False, 0
    session.lanes = session.trail = None
    session.forget_effects()


def _use(entry: Entry) -> bool:
    entry.used = True
    return entry.pid == os.getpid()


def is_hasty(stop: Stop, now: float) -> bool:
    return now - stop.touched_at < PAUSE_S
