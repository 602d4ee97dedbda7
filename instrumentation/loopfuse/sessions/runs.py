"""A run is a session's work since a person last spoke. This tells when one has."""

import os
import time

from opentelemetry import trace

from loopfuse import ladder, scope
from loopfuse.request import Request
from loopfuse.runtime import Runtime
from loopfuse.scope import Entry, Frame
from loopfuse.sessions.baggage import Relay
from loopfuse.sessions.links import Link, Turn
from loopfuse.sessions.state import Session
from loopfuse.sessions.tail import Tail
from loopfuse_core.step import Opening

PAUSE_S = 5
"""A person takes longer than this to read of a stop and answer it. A retry loop does not."""
_FREE_GUESSES = 3


def person_spoke(
    session: Session, frame: Frame, tail: Tail, own: Turn | None, request: Request
) -> bool:
    """By structure: a new way into the agent, with a user's message at the end."""
    entered = _first_use(scope.entry.get()) | _new_server_span(session)
    # A chain that a tool invokes is a root to its framework, but no person started it.
    in_tool = scope.tool_depth.get() or (
        own and own.session is session and own.reply and own.reply.calls and not own.judged
    )
    entered |= _first_use(frame.root) and not in_tool
    newest, stop = tail.at(0), session.stop
    if stop and own and own.streak and own.session is session and own.context == tail.context():
        return entered and time.time() - stop.touched_at >= PAUSE_S  # Else it is the same loop.
    if stop and stop.words_of_user is not None:
        words = tail.last_words_of_user()
        if words == stop.words_of_user:
            # A conversation begun afresh is a new run even if it opens with the same words.
            return entered and not (tail.at(1) or request.previous_id or request.conversation)
        if session.shared and entered and words:
            return True  # At another worker, perhaps several turns ago.
    return entered and newest is not None and newest.role == "user"


def may_have_spoken(session: Session, frame: Frame, tail: Tail, link: Link, now: float) -> bool:
    """A guess, for a stopped conversation that goes on with a new user message."""
    stop, newest = session.stop, tail.at(0)
    if not (stop and link.parent and newest and newest.role == "user") or frame.root:
        return False
    if tail.last_words_of_user() == stop.words_of_user:
        return False
    doubtful = session.fed_by_user or session.guessed_openings >= _FREE_GUESSES
    return not doubtful or now - stop.touched_at >= PAUSE_S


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


def _first_use(entry: Entry | None) -> bool:
    if entry is None or entry.used:
        return False
    entry.used = True
    return entry.pid == os.getpid()


def _new_server_span(session: Session) -> bool:
    span = trace.get_current_span()
    if getattr(span, "kind", None) is not trace.SpanKind.SERVER:
        return False
    before, session.server_span_id = session.server_span_id, span.get_span_context().span_id
    return before != session.server_span_id
