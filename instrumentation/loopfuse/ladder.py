"""Acting on verdicts: warn, nudge, block, stop."""

import time

from msgspec.structs import replace

from loopfuse import advice
from loopfuse.errors import SessionStopped, stop_type
from loopfuse.faults import logger
from loopfuse.hooks import Notice
from loopfuse.partial import Partial
from loopfuse.runtime import Runtime
from loopfuse.sessions.links import Turn
from loopfuse.sessions.state import Session, Stop
from loopfuse_core.message import Message
from loopfuse_core.step import Opening, Status, Step
from loopfuse_core.verdict import Action, Evidence, Verdict
from loopfuse_core.wire import AnyEvent

EMBEDDED, PROCESSOR, OPERATOR = "embedded", "processor", "operator"

HOLD_BACK_TURNS = 2
"""How long the embedded Engine leaves a loop to a processor that has said hello."""
_NEVER_HELD = frozenset({"budget", "deadlock", "transition"})
"""Limits that the user set hold at once, and a waiter makes no further turns to count."""

_FREE_REFUSALS = 3
_MAX_TASKS = 10_000
_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 1.0


def observe(
    runtime: Runtime, session: Session, event: AnyEvent, *, urgent: bool = False
) -> Verdict | None:
    """Give an event to both Engines, and act on a stop. Returns any milder verdict."""
    runtime.reporter.record(session, event)
    verdict = runtime.engine.observe(session.watch, event)
    session.suspicious = session.watch.suspicious
    if urgent or verdict or session.held or session.suspicious:
        runtime.reporter.send(session)
    if verdict is None:
        return None
    if verdict.action is not Action.STOP:
        session.notices += (Notice.of(session.id, verdict, EMBEDDED),)
        return verdict
    waits = runtime.hello_is_fresh and verdict.enforced and not session.guessed_openings
    if waits and verdict.rule not in _NEVER_HELD:
        session.held, session.held_turns = verdict, 0
    else:
        stop_here(runtime, session, verdict)
    return None


def judge(runtime: Runtime, turn: Turn, step: Step, reply: Message) -> None:
    """Observe a turn's Step, and leave any nudge or block on the turn for what continues it."""
    session = turn.session
    verdict = observe(runtime, session, step)
    if not session.suspicious:
        session.guessed_openings = 0
    elif turn.parent:
        turn.blocked = turn.parent.blocked
    if verdict and verdict.enforced and verdict.action in (Action.NUDGE, Action.BLOCK):
        turn.note = advice.nudge(verdict, reply)
        turn.blocked |= frozenset(verdict.call_keys if verdict.action is Action.BLOCK else ())
        session.heeded_before_nudge = session.watch.nudges_heeded


def count_held_turn(runtime: Runtime, session: Session) -> None:
    if session.held and not session.stop:
        session.held_turns += 1
        if session.held_turns > HOLD_BACK_TURNS:
            stop_here(
                runtime, session, replace(session.held, turn=session.held.turn + HOLD_BACK_TURNS)
            )


def stop_here(runtime: Runtime, session: Session, verdict: Verdict) -> None:
    """Stop by this process's own decision, and tell the processor."""
    if session.stop:
        return
    runtime.engine.observe(session.watch, verdict)
    runtime.reporter.record(session, verdict)
    runtime.reporter.send(session)
    if verdict.enforced:
        stop(runtime, session, verdict, EMBEDDED)
    else:
        session.notices += (Notice.of(session.id, verdict, EMBEDDED),)
        logger.warning("loopfuse: would stop session %r: %r", session.id, str(verdict.evidence))


def stop_for(runtime: Runtime, turn: Turn, rule: str, evidence: Evidence) -> None:
    """For the two loops that only this process can see, unless the policy lifts their rule."""
    session = turn.session
    profile = runtime.profile(session, turn.agent)
    if getattr(profile.loops, rule) and not session.watch.stopped:
        paid, enforced = max(session.watch.turns, 1), profile.mode == "enforce"
        stop_here(
            runtime, session, Verdict(time.time(), Action.STOP, rule, paid, evidence, enforced)
        )


def stop(runtime: Runtime, session: Session, verdict: Verdict, decided_by: str) -> None:
    now = time.time()
    session.stop, session.held = Stop(verdict, decided_by, now), None
    runtime.sessions.pin(session, now)
    logger.warning("loopfuse: stopped session %r: %r", session.id, str(verdict.evidence))
    for waiting in list(runtime.waits.values()):
        if waiting.session is session:
            waiting.release()


def lift(runtime: Runtime, session: Session, now: float) -> None:
    """Start a run that another process has reported already."""
    session.open_run(now)
    session.guessed_openings = 0
    verdict = runtime.engine.observe(session.watch, Opening(now, sure=True))
    if verdict and verdict.action is Action.STOP:
        stop_here(runtime, session, verdict)


def stopped_by_operator(session: Session) -> bool:
    return session.stop is not None and session.stop.decided_by == OPERATOR


def refuse(
    session: Session, stop: Stop, now: float, partial: Partial | None, task: str = ""
) -> tuple[SessionStopped, float]:
    """The exception, and how long to wait first: an app that swallows it must not spin."""
    verdict = stop.verdict
    if not stop.announced:
        stop.announced = True
        session.notices += (Notice.of(session.id, verdict, stop.decided_by, partial),)
    error = stop_type()(session.id, verdict.rule, stop.decided_by, verdict.evidence, partial)
    if task and stop.refusals and task not in stop.tasks_told and len(stop.tasks_told) < _MAX_TASKS:
        stop.tasks_told.add(task)  # A wide fan-out that is winding down is not spinning.
        return error, 0
    return error, slow_down(stop, now)


def slow_down(stop: Stop, now: float) -> float:
    stop.refusals += 1
    doublings = min(stop.refusals - _FREE_REFUSALS - 1, 10)
    delay_s: float = min(_FIRST_DELAY_S * 2**doublings, _LONGEST_DELAY_S) if doublings >= 0 else 0
    stop.touched_at = now + delay_s
    return delay_s


def status(session: Session) -> Status:
    """How the run has ended, if it ends here without an exception."""
    if stopped_by_operator(session):
        return Status.STOPPED_BY_OPERATOR
    if session.stop:
        return Status.OVER_BUDGET if session.stop.verdict.rule == "budget" else Status.STUCK
    no_progress_since_nudge = session.heeded_before_nudge == session.watch.nudges_heeded
    return Status.GAVE_UP if no_progress_since_nudge else Status.COMPLETED
