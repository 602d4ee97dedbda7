"""Making the Steps that a request completes, each once and on its own branch."""

import re

from msgspec.structs import replace

from loopfuse import ladder
from loopfuse.partial import Trail
from loopfuse.request import Request
from loopfuse.runtime import Runtime
from loopfuse.sessions.links import Turn
from loopfuse.sessions.matching import Link
from loopfuse.sessions.state import Session
from loopfuse.sessions.tail import Exchange, Tail
from loopfuse_core.message import Message
from loopfuse_core.step import MAIN_BRANCH, RELAY_BRANCH

_REMEMBERED_STEPS = 64
_WORD_WITH_DIGIT = re.compile(r"\b[^\W\d]*\d\w*")
"""Clocks, step counters and request ids change a prompt without showing anything new."""


def judge(runtime: Runtime, session: Session, link: Link, request: Request, now: float) -> Link:
    parent, exchanges = link.parent, link.exchanges
    if parent is None:
        return _join(runtime, session, link, now)
    if parent.judged:
        exchanges = exchanges[1:]
    else:
        _claim_branch(runtime, parent)
    waited_s = (now - parent.ended_at) / len(link.exchanges)
    if session.repeats_without_error:
        _read_backdrop(runtime, session, request)
    for exchange in exchanges:
        if exchange is not link.exchanges[0]:
            if _step_id(runtime, exchange.reply) in session.step_ids:
                continue
            parent = _served_elsewhere(runtime, session, exchange.reply, parent.branch, now)
        _step(runtime, parent, exchange, now, waited_s)
        if request.previous_id or request.conversation:
            session.trail = session.trail or Trail()
            session.trail.keep(exchange)
    return Link(parent, link.exchanges)


def _join(runtime: Runtime, session: Session, link: Link, now: float) -> Link:
    """Take up a named session whose last turn another process served."""
    if not (session.named and link.exchanges and link.exchanges[0].reply.calls):
        return link
    [exchange] = link.exchanges
    id = _step_id(runtime, exchange.reply)
    if not id or id in session.step_ids:  # Without ids, it may be one request sent again.
        return link
    waited_s = now - session.latest.ended_at if session.latest else 0
    parent = _served_elsewhere(runtime, session, exchange.reply, MAIN_BRANCH, now)
    session.main_taken = True
    session.forget_effects()  # A person may have spoken in the turns that we did not see.
    _step(runtime, parent, exchange, now, waited_s)
    return Link(parent, link.exchanges)


def _served_elsewhere(
    runtime: Runtime, session: Session, reply: Message, branch: int, now: float
) -> Turn:
    session.shared = session.named
    return Turn(session, branch, None, (), 0, reply=reply, ended_at=now)


def _claim_branch(runtime: Runtime, turn: Turn) -> None:
    """Of a turn's continuations, the first to be continued in its turn inherits the evidence."""
    if parent := turn.parent:
        if not parent.has_heir:
            parent.has_heir, turn.branch = True, parent.branch
        elif turn.branch == parent.branch:
            turn.branch = _new_branch(runtime)


def _step(runtime: Runtime, turn: Turn, exchange: Exchange, now: float, waited_s: float) -> None:
    session, reply, answers = turn.session, exchange.reply, exchange.answers
    if turn.agent and not reply.agent:
        reply = replace(reply, agent=turn.agent)
    if session.failures:
        answers = _with_failures(session, reply, answers)
    id = _step_id(runtime, reply)
    if id:
        session.step_ids[id] = None
        if len(session.step_ids) > _REMEMBERED_STEPS:
            del session.step_ids[next(iter(session.step_ids))]
    turn.judged = True
    session.fed_by_user = not reply.calls and bool(answers)
    if session.fed_by_user and not turn.ran_tool:
        session.forget_effects()  # A person, who may well ask for the same thing again.
    step = runtime.reader.step(
        reply,
        answers,
        at=now,
        waited_s=waited_s,
        id=id,
        branch=turn.branch,
        progress=session.progress,
    )
    ladder.judge(runtime, turn, step, reply)
    repeats = session.backdrop_moves or session.suspicious
    session.repeats_without_error = repeats and not step.error


def _read_backdrop(runtime: Runtime, session: Session, request: Request) -> None:
    """Some agents are shown the world in the system prompt, and get only "ok" from their tools."""
    shown = " ".join([each.text for each in request.history() if each.role == "system"])
    backdrop = runtime.reader.digest(_WORD_WITH_DIGIT.sub("", shown))
    is_new = backdrop not in session.backdrops  # Agents that take turns each have their own.
    session.backdrop_moves = is_new and bool(session.backdrops)
    if session.backdrop_moves:
        session.progress = backdrop
    if is_new:
        session.backdrops = (*session.backdrops, backdrop)[-_REMEMBERED_STEPS:]


def _step_id(runtime: Runtime, reply: Message) -> int:
    ids = "".join([call.id for call in reply.calls])
    return runtime.reader.digest(ids) if ids else 0


def _with_failures(session: Session, reply: Message, answers: list[Message]) -> list[Message]:
    known = {
        call.id: session.failures.pop(call.id, None) or session.failures.pop(call.name, None)
        for call in reply.calls
    }
    return [replace(each, failure=known.get(each.call_id) or each.failure) for each in answers]


def judge_hop(runtime: Runtime, session: Session, hop: int, tail: Tail, now: float) -> None:
    """A task that services pass on makes one Step a hop, however widely a hop fans out."""
    session.deepest_hop = hop
    if prompt := tail.newest:
        task = Message("assistant", prompt.text, agent=runtime.service)
        id = runtime.reader.digest(f"{session.run_began_at} {hop}")
        step = runtime.reader.step(task, (), at=now, waited_s=0, id=id, branch=RELAY_BRANCH)
        ladder.observe(runtime, session, step)


def branch_for(runtime: Runtime, session: Session, parent: Turn | None, *, relayed: bool) -> int:
    if parent and not parent.children:
        return parent.branch
    if parent or relayed or session.main_taken:
        return _new_branch(runtime)
    session.main_taken = True
    return MAIN_BRANCH


def _new_branch(runtime: Runtime) -> int:
    return runtime.random.randrange(RELAY_BRANCH + 1, 2**32)
