"""Carrying out the processor's Orders. Each may come late, twice or out of order."""

import time

import msgspec

from loopfuse import ladder
from loopfuse.runtime import VERSION, Runtime
from loopfuse_core import wire

_MAX_BREAKERS = 1024


def obey(runtime: Runtime, order: wire.Order) -> bytes:
    """Returns the body of the answer."""
    match order:
        case wire.Hello():
            runtime.greeted(order)
            return msgspec.json.encode(wire.Greeting(VERSION, tuple(sorted(runtime.setup.patched))))
        case wire.Stop():
            _stop(runtime, order)
        case wire.Resume():
            _resume(runtime, order)
        case wire.Breaker():
            _set_breaker(runtime, order)
    return b""


def _stop(runtime: Runtime, order: wire.Stop) -> None:
    if order.verdict.rule == ladder.OPERATOR:
        session = runtime.sessions.get(order.scope, order.session)
        session = session or runtime.sessions.named(order.scope, order.session)
        if order.generation > session.generation:
            session.generation = order.generation
            ladder.stop(runtime, session, order.verdict, ladder.OPERATOR)
        return
    session = runtime.sessions.get(order.scope, order.session)
    if not session or order.generation <= session.generation:
        return
    if (order.writer, order.run) != (session.writer, session.run):
        return
    session.generation = order.generation
    agent = session.latest.agent if session.latest else ""
    if not session.stop and order.verdict.enforced and runtime.enforces(session, agent):
        runtime.engine.observe(session.watch, order.verdict)
        ladder.stop(runtime, session, order.verdict, ladder.PROCESSOR)


def _resume(runtime: Runtime, order: wire.Resume) -> None:
    # Made if need be, to remember the generation against a Stop that is still on its way.
    session = runtime.sessions.get(order.scope, order.session)
    session = session or runtime.sessions.named(order.scope, order.session)
    if order.generation > session.generation:
        session.generation = order.generation
        if session.stop or session.held:
            ladder.lift(runtime, session, time.time())


def _set_breaker(runtime: Runtime, order: wire.Breaker) -> None:
    breakers = runtime.breakers
    known, _ = breakers.get(order.tool, (None, 0))
    if known is None or order.generation > known.generation:
        breakers.pop(order.tool, None)
        breakers[order.tool] = order, time.monotonic() + order.open_for_s
    if len(breakers) > _MAX_BREAKERS:
        del breakers[next(iter(breakers))]
