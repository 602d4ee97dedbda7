"""Carrying a session to other services, in one baggage entry that only we can read or write."""

import base64
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import baggage, propagate
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import TextMapPropagator

from loopfuse import process, scope, surroundings
from loopfuse.faults import contained
from loopfuse.patching import Patches
from loopfuse.surroundings import BAGGAGE_ENTRY

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

    from loopfuse.runtime import Runtime
    from loopfuse_core.keys import Keyring

_LIFETIME_S = 24 * 3600
"""A task may lie in a queue, but an entry that a third party has seen should not last."""


class Relay(NamedTuple):
    scope: str
    session: str
    run_began_at: float
    depth: int


def install(patches: Patches) -> None:
    inner = propagate.get_global_textmap()
    ours = _Propagator(inner, patches)
    propagate.set_global_textmap(ours)
    patches.on_undo(_open.cache_clear)
    patches.on_undo(
        lambda: propagate.get_global_textmap() is ours and propagate.set_global_textmap(inner)  # type: ignore[func-returns-value]
    )


def inbound() -> Relay | None:
    token = surroundings.current().baggage
    return _open(str(token).encode(errors="replace"), process.runtime()) if token else None


class _Propagator(TextMapPropagator):
    """Writes the entry as a request leaves, since the session is often not known before then."""

    def __init__(self, inner: TextMapPropagator, patches: Patches) -> None:
        self._inner, self._patches = inner, patches

    def inject(
        self, carrier: Any, context: Context | None = None, *args: Any, **kwargs: Any
    ) -> None:
        ours = _with_entry(context) if self._patches.active else None
        self._inner.inject(carrier, context if ours is None else ours, *args, **kwargs)

    def extract(self, *args: Any, **kwargs: Any) -> Context:
        return self._inner.extract(*args, **kwargs)

    @property
    def fields(self) -> set[str]:
        return self._inner.fields


@contained
def _with_entry(context: Context | None) -> Context | None:
    if scope.open_call.get():
        # The model's provider has no use for it.
        return baggage.remove_baggage(BAGGAGE_ENTRY, context)
    frame, own, relay = scope.frame(), scope.last_turn.get(), inbound()
    if not (scope.entry.get() or frame.root or own or relay):
        return None
    import msgspec

    from loopfuse.sessions import placing

    runtime = process.runtime()
    with runtime.lock:
        session = placing.known_session(runtime, frame)
        # With no name, only a request made for a pending tool call, in that call's own trace.
        if not session and own and own.trace_id and own.trace_id == surroundings.current().trace_id:
            session = placing.calling_a_tool(placing.own_turn(runtime))
    if session is None:
        return None
    depth = (relay.depth if relay and relay.session == session.id else 0) + 1
    plain = msgspec.msgpack.encode((session.scope, session.id, session.run_began_at, depth))
    token = _cipher(runtime.keys).encrypt(plain).decode()
    return baggage.set_baggage(BAGGAGE_ENTRY, token, context)


@lru_cache(maxsize=256)
def _open(token: bytes, runtime: Runtime) -> Relay | None:
    import msgspec
    from cryptography.fernet import InvalidToken

    try:
        # Without `ttl`, which would also refuse an entry from a clock that runs a minute ahead.
        cipher = _cipher(runtime.keys)
        plain = cipher.decrypt(token)
        if cipher.extract_timestamp(token) < time.time() - _LIFETIME_S:
            raise InvalidToken
    except InvalidToken:
        runtime.count_refusal("baggage", "bad_signature")
        return None
    return msgspec.msgpack.decode(plain, type=Relay)


@lru_cache(maxsize=1)
def _cipher(keys: Keyring) -> MultiFernet:
    from cryptography.fernet import Fernet, MultiFernet

    return MultiFernet([Fernet(base64.urlsafe_b64encode(k.baggage)) for k in keys.by_id.values()])
