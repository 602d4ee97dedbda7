"""The stops that are in force, and who has been told of them.

They are kept apart from the live sessions, so that no flood of sessions can push one out. A lifted
stop is kept too, for a while: its generation is what makes a late copy of the stop harmless.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Struct
from msgspec.structs import astuple

from loopfuse_core.keys import Keyring
from loopfuse_core.verdict import Verdict
from loopfuse_core.wire import Resume, Stop
from loopfuse_processor.callbacks import Callbacks, Endpoint
from loopfuse_processor.records import OPERATOR, Decider, ShownVerdict, StopState
from loopfuse_processor.sessions.session import MAX_WRITERS, SessionKey, Writer

MAX_HOLDS = 50_000
"""Of each kind. Past it the oldest loop stop is forgotten, and an operator's is refused."""
KEEP_S = 7 * 24 * 3600
"""How long a loop stop or a lifted one is remembered."""
TOLD_IN_ADVANCE = 100
"""How many of the operator's latest stops and resumes a new process is sent unasked."""
_GENERATION_STEP = 1_000
"""Leaves room to aim one stop anew, at one more each time, below any later decision."""


class Hold(Struct):
    """The latest stop of a session."""

    scope: str
    session: str
    generation: int
    verdict: ShownVerdict
    decided_by: Decider
    at: float
    """When it was decided, or lifted, on the processor's clock."""
    writer: int = 0
    run: int = 0
    """With `writer`, whose event decided it."""
    lifted: bool = False
    resumed: int = 0
    """The generation at which an operator's stop was last lifted, for a replica that missed it."""
    endpoints: dict[str, str] = {}
    """The processes that took part, with their key ids: a resume must find them after a restart."""

    @property
    def key(self) -> SessionKey:
        return self.scope, self.session

    @property
    def by_operator(self) -> bool:
        return self.decided_by == OPERATOR

    @property
    def lasts(self) -> bool:
        return self.by_operator and not self.lifted

    def order(self, writer: int = 0, run: int = 0) -> Stop | Resume:
        if self.lifted:
            return Resume(*self.key, self.generation)
        return Stop(*self.key, self.generation, writer, run, Verdict(*astuple(self.verdict)))


class Generations:
    """Microseconds since 1970, but always above any that was seen, whatever the clock does."""

    def __init__(self) -> None:
        self._last = 0

    def next(self) -> int:
        self._last = max(time.time_ns() // 1_000, self._last + _GENERATION_STEP)
        return self._last

    def saw(self, generation: int) -> None:
        self._last = max(self._last, generation)


class Stops:
    def __init__(self, callbacks: Callbacks, keys: Keyring, save: Callable[[Hold], None]) -> None:
        self.holds: dict[SessionKey, Hold] = {}
        self.generations = Generations()
        self.lasting: dict[SessionKey, Hold] = {}
        self._fading: OrderedDict[SessionKey, Hold] = OrderedDict()
        self._operators_latest: dict[SessionKey, Hold] = {}
        self.in_force = 0
        self._callbacks = callbacks
        self._keys = keys
        self._save = save
        callbacks.on_new_endpoint.append(self._tell_in_advance)

    def active(self, key: SessionKey) -> Hold | None:
        hold = self.holds.get(key)
        return None if hold is None or hold.lifted else hold

    def state(self, key: SessionKey) -> StopState | None:
        hold = self.active(key)
        return StopState(hold.at, hold.verdict.rule, hold.decided_by) if hold else None

    def make(
        self, key: SessionKey, verdict: Verdict, by: Decider, at: float, writer: Writer | None
    ) -> Hold:
        source = (writer.id, writer.run) if writer else (0, 0)
        return Hold(*key, self.generations.next(), ShownVerdict.of(verdict), by, at, *source)

    def lifting(self, hold: Hold, at: float) -> Hold:
        generation = self.generations.next()
        return Hold(*hold.key, generation, hold.verdict, hold.decided_by, at, lifted=True)

    def put(
        self,
        hold: Hold,
        writers: Iterable[Writer],
        *,
        but: Endpoint | None = None,
        save: bool = True,
    ) -> None:
        """Put a stop, or its lifting, in force and tell every process that it concerns."""
        self.generations.saw(hold.generation)
        earlier = self._remove(hold.key)
        if hold.lifted and hold.by_operator:
            hold.resumed = hold.generation
        elif earlier:
            hold.resumed = max(hold.resumed, earlier.resumed)
        if earlier and not earlier.lifted:
            hold.endpoints = earlier.endpoints | hold.endpoints
        self._add(hold)
        if hold.lifted or hold.by_operator:
            audience = [endpoint for endpoint in self._audience(hold) if endpoint is not but]
            self._callbacks.broadcast(audience, hold.order())
        if not hold.lifted:
            for writer in writers:
                self._tell(hold, writer)
        if save:
            self._save(hold)

    def follow(self, hold: Hold, writer: Writer) -> None:
        """A writer was heard from: it may be new to the session, or in a run not yet named."""
        known = len(hold.endpoints)
        self._tell(hold, writer)
        if len(hold.endpoints) > known:
            self._save(hold)

    def expire(self, now: float) -> None:
        while self._fading:
            oldest = next(iter(self._fading.values()))
            if len(self._fading) <= MAX_HOLDS and now - oldest.at < KEEP_S:
                return
            self._remove(oldest.key)

    def _add(self, hold: Hold) -> None:
        self.holds[hold.key] = hold
        (self.lasting if hold.lasts else self._fading)[hold.key] = hold
        self.in_force += not hold.lifted
        if hold.by_operator:
            self._operators_latest[hold.key] = hold

    def _remove(self, key: SessionKey) -> Hold | None:
        for index in (self.lasting, self._fading, self._operators_latest):
            index.pop(key, None)
        self.in_force -= self.active(key) is not None
        return self.holds.pop(key, None)

    def _tell(self, hold: Hold, writer: Writer) -> None:
        endpoint, aim = writer.endpoint, (hold.at, 0 if hold.by_operator else writer.run)
        # A run whose Opening is still to be judged may be the one that lifts this stop.
        is_ahead = writer.latest_run > writer.run and not hold.by_operator
        if endpoint is None or writer.told == aim or is_ahead:
            return
        writer.told = aim
        is_source = (writer.id, writer.run) == (hold.writer, hold.run)
        is_first = endpoint.target not in hold.endpoints
        if is_first and len(hold.endpoints) < MAX_WRITERS:
            hold.endpoints[endpoint.target] = endpoint.key.id.hex()
        if is_source and hold.decided_by == "embedded":
            return
        if not (is_first or hold.by_operator):
            hold.generation += 1  # The process has seen the last one, and would ignore it.
        order = hold.order(writer.id, writer.run)
        self._callbacks.send(
            endpoint, order, decided_at=hold.at if is_source and is_first else None
        )

    def _audience(self, hold: Hold) -> list[Endpoint]:
        """Those that took part, and for an operator's word the whole scope: any may be next."""
        audience = []
        for target, key_id in hold.endpoints.items():
            if known := self._callbacks.endpoints.get(target):
                audience.append(known)
            elif key := self._keys.by_id.get(bytes.fromhex(key_id)):
                audience.append(self._callbacks.add(target, hold.scope, "", key))
        others = self._callbacks.in_scope(hold.scope) if hold.by_operator else []
        return audience + [each for each in others if each.target not in hold.endpoints]

    def _tell_in_advance(self, endpoint: Endpoint) -> None:
        for hold in islice(reversed(self._operators_latest.values()), TOLD_IN_ADVANCE):
            if hold.scope == endpoint.scope:
                self._callbacks.send(endpoint, hold.order())
