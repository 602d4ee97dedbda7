"""What follows from a model's reply: its cost, and the index by which the next call finds it."""

import time

from opentelemetry.trace import Span

from loopfuse import ladder, scope, spans
from loopfuse.faults import warn_once
from loopfuse.request import Reply, Request
from loopfuse.runtime import Runtime
from loopfuse.sessions import placing, streaks
from loopfuse.sessions.links import Turn
from loopfuse.sessions.matching import prompt_key, reply_keys
from loopfuse.sessions.placing import Placed
from loopfuse.usage import estimate, reported
from loopfuse_core.message import Message
from loopfuse_core.pricing import Usage
from loopfuse_core.step import MAIN_BRANCH, Ending, Spend

_MAX_BLOCKED_CALLS = 64


def record(
    runtime: Runtime, placed: Placed, reply: Reply, error: BaseException | None, span: Span | None
) -> None:
    request, turn, now = placed.request, placed.turn, time.time()
    session = turn.session
    reply.usage = reported(reply)
    usage = reply.usage or estimate(request, reply, turn)
    cost = _cost(runtime, request, reply, usage, now)
    sent, got = usage.input_tokens, usage.output_tokens
    spend = Spend(now, turn.branch, placed.depth, sent, got, cost, request.is_turn)
    with runtime.lock:
        turn.tokens = sent + got
        if cost is None:
            session.unpriced = True
        else:
            turn.cost_usd = cost
        if request.is_turn and reply.choices:
            _remember(runtime, placed, reply, now)
        ladder.observe(runtime, session, spend)
        if turn.reply and not error:
            _conclude(runtime, placed, now)
        if span is None:
            return
        is_recording = span.is_recording()
        report = runtime.reporter.for_span(session, is_recording=is_recording)
    if is_recording:
        spans.describe_reply(span, report, reply, usage, cost)
        if error:
            spans.describe_error(span, error)


def amend(runtime: Runtime, placed: Placed, reply: Reply) -> None:
    """Add what the estimate fell short by, on a span of its own."""
    turn, now = placed.turn, time.time()
    usage = reported(reply) or Usage()
    cost = _cost(runtime, placed.request, reply, usage, now)
    more_cost = None if cost is None else max(cost - turn.cost_usd, 0)
    more_sent = max(usage.input_tokens - turn.tokens, 0)
    spend = Spend(now, turn.branch, placed.depth, more_sent, usage.output_tokens, more_cost, False)
    with runtime.lock:
        _remember(runtime, placed, reply, now)
        ladder.observe(runtime, turn.session, spend)
    spans.report_alone(runtime, turn.session, more_cost)


def _cost(
    runtime: Runtime, request: Request, reply: Reply, usage: Usage, now: float
) -> float | None:
    if not (usage.input_tokens or usage.output_tokens):
        return 0.0
    model = reply.model or request.model
    cost = runtime.pricer.cost(
        model,
        usage,
        provider=request.provider,
        api_url=request.api_url,
        requested_model=request.model,
        service_tier=reply.service_tier,
        at=now,
    )
    if cost is None:
        message = "no price is known for the model %r. Add one under [prices] in the policy."
        warn_once(("price", model), message, model)
    return cost


def _remember(runtime: Runtime, placed: Placed, reply: Reply, now: float) -> None:
    turn, said, newest = placed.turn, reply.choices[0], placed.tail.newest
    turn.reply, turn.ended_at, turn.session.latest = said, now, turn
    keys: list[object] = [reply.id] if reply.is_kept and reply.id else []
    for choice in reply.choices:
        keys += reply_keys(choice)
    if said.calls:
        keys += _call_keys(runtime, turn, said)
    elif newest and newest.role == "user":
        turn.prompt = len(newest.text), hash(newest.text)
        keys.append(prompt_key(newest))
    if turn.parent and not turn.keys:
        turn.parent.children += 1
    runtime.links.add(turn, tuple(set(keys)))
    if placed.frame.lane is not None:
        placing.join_lane(turn, placed.frame.lane)


def _call_keys(runtime: Runtime, turn: Turn, said: Message) -> list[object]:
    """By which a tool's run finds its turn. A call that is to be blocked is noted as well."""
    keys: list[object] = []
    session, blocked = turn.session, turn.parent.blocked if turn.parent else ()
    for call in said.calls:
        if blocked or call.name in scope.tool_names:
            key = runtime.reader.call_key(call.name, call.arguments)
            keys.append(("call", key))
            if key in blocked:
                session.blocked_calls = (*session.blocked_calls, call)[-_MAX_BLOCKED_CALLS:]
    return keys


def _conclude(runtime: Runtime, placed: Placed, now: float) -> None:
    turn, newest = placed.turn, placed.tail.newest
    if evidence := streaks.extend(turn, placed.before, placed.request, placed.at):
        ladder.stop_for(runtime, turn, "repeat", evidence)
    # Where no block or invocation marks a run's end, an answer after tool results does.
    answered = newest and newest.role == "tool" and turn.reply and not turn.reply.calls
    if answered and turn.branch == MAIN_BRANCH and not (scope.entry.get() or placed.frame.root):
        ladder.observe(runtime, turn.session, Ending(now, ladder.status(turn.session)))
