"""`@loopfuse.tool`: the gate, run-once side effects and approval, for plain functions."""

import asyncio
import hashlib
import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, overload

from loopfuse import advice, process, scope, tool_gate
from loopfuse.advice import Refusal
from loopfuse.canonical import canonical
from loopfuse.faults import attempt, contained

_NOT_RUN = object()
_key: ContextVar[str | None] = ContextVar("loopfuse.idempotency_key", default=None)


@dataclass(frozen=True, slots=True)
class PendingCall:
    """What an `approve` callback is asked about."""

    tool: str
    arguments: Mapping[str, Any]
    session_id: str | None


Approve = Callable[[PendingCall], bool | Awaitable[bool]]


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *, name: str | None = None, side_effect: bool = False, approve: Approve | None = None
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    side_effect: bool = False,
    approve: Approve | None = None,
) -> Any:
    """Give a function a tool span and the gate. A refused call returns JSON text for the model.

    `name` is what the model calls it, if not the function's name. With `side_effect`, an identical
    call in the same run returns the first result without running again. With `approve`, each call
    waits for that callback, and runs only if it returns True.
    """
    if function is None:
        return partial(tool, name=name, side_effect=side_effect, approve=approve)
    inner = inspect.unwrap(function)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
    if side_effect and (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
        raise TypeError("side_effect needs a result that can be given twice, not a generator")
    if inspect.iscoroutinefunction(approve) and not is_async:
        raise TypeError("an async approve callback needs an async tool")
    name = name or function.__name__
    scope.tool_names.add(name)
    begin = partial(_Call, name, inspect.signature(function), side_effect)

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call.run and (refusal := call.run.refuse()):
            return refusal
        while earlier := call.earlier():
            if (result := earlier.result()) is not _NOT_RUN:
                return result
        with call.claimed():
            if approve and (refusal := call.verdict_on(approve(call.pending))):
                return refusal
            with call.run or nullcontext():
                return call.keep(function(*args, **kwargs))

    @wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call.run and (refusal := await call.run.refuse_async()):
            return refusal
        while earlier := call.earlier():
            if (result := await asyncio.shield(asyncio.wrap_future(earlier))) is not _NOT_RUN:
                return result
        with call.claimed():
            if approve and (refusal := call.verdict_on(await _awaited(approve(call.pending)))):
                return refusal
            with call.run or nullcontext():
                return call.keep(await _awaited(function(*args, **kwargs)))

    return guarded_async if is_async else guarded


def idempotency_key() -> str:
    """Inside a `side_effect` tool: the same for the same call in the same run, also on a retry."""
    if (key := _key.get()) is None:
        raise RuntimeError("idempotency_key() works only inside @loopfuse.tool(side_effect=True)")
    return key


class _Effect(Future[Any]):
    def __init__(self, arguments: object) -> None:
        super().__init__()
        self._arguments = arguments  # Kept alive, so that no later argument has the same identity.


class _Call:
    def __init__(
        self, name: str, signature: inspect.Signature, side_effect: bool, args: Any, kwargs: Any
    ) -> None:
        given = _by_name(signature, args, kwargs)
        outer = tool_gate.current.get()
        # Under a framework's tool of the same name, the call has passed the gate already.
        wrapped = outer if outer and outer.call.name == name and not outer.claimed else None
        self.run = None if wrapped else attempt(tool_gate.admit, name, _without_self(given))
        if gated := wrapped or self.run:
            gated.claimed = True
        self._session = gated.session if gated else None
        self.pending = PendingCall(name, given, self._session.id if self._session else None)
        self._claim = _Effect(given)
        self._result: Any = _NOT_RUN
        self._effects: dict[str, Future[Any]] = {}
        self._key = None
        if side_effect:
            arguments = wrapped.call.arguments if wrapped else _defaults(signature) | given
            self._key = self._key_in_run(name, arguments) or secrets.token_hex(16)

    def earlier(self) -> Future[Any] | None:
        """An identical call that has run or is running. If there is none, this is now that call."""
        if self._key is None:
            return None
        first = self._effects.setdefault(self._key, self._claim)
        return None if first is self._claim else first

    @contextmanager
    def claimed(self) -> Iterator[None]:
        token = _key.set(self._key)
        try:
            yield
        finally:
            _key.reset(token)
            if self._key and self._result is _NOT_RUN:
                del self._effects[self._key]  # It failed or was refused, so it may be tried again.
            self._claim.set_result(self._result)

    def verdict_on(self, approval: object) -> Refusal | None:
        stopped = self._session and self._session.stop  # A person may take minutes to answer.
        refusal = advice.STOPPED if stopped else None if approval is True else advice.NOT_APPROVED
        return self.run.answer(refusal) if self.run and refusal else refusal

    def keep(self, result: Any) -> Any:
        self._result = result
        return result

    @contained
    def _key_in_run(self, name: str, arguments: object) -> str | None:
        if not (session := self._session):
            return None
        self._effects = session.effects
        call = canonical((session.writer, session.effects_epoch, name, arguments), by_identity=True)
        secret = process.runtime().keys.current.fingerprints
        return hashlib.blake2b(call, key=secret, digest_size=16).hexdigest()


def _by_name(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    # Not `signature.bind`: a wrong call should raise the function's own TypeError.
    names = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    extra = {"*": args[len(names) :]} if len(args) > len(names) else {}
    return {**dict(zip(names, args, strict=False)), **extra, **kwargs}


def _defaults(signature: inspect.Signature) -> dict[str, Any]:
    return {p.name: p.default for p in signature.parameters.values() if p.default is not p.empty}


def _without_self(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("self", "cls")}


async def _awaited(answer: Any) -> Any:
    return await answer if inspect.isawaitable(answer) else answer
