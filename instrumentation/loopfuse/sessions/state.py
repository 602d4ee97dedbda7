"""What this process knows of each session."""

import time
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from loopfuse.recent import Recent
from loopfuse_core.engine import Engine, Watch
from loopfuse_core.message import Failure, ToolCall
from loopfuse_core.verdict import Verdict
from loopfuse_core.wire import AnyEvent

if TYPE_CHECKING:
    from concurrent.futures import Future
    from random import Random

    from loopfuse.hooks import Notice
    from loopfuse.partial import Trail
    from loopfuse.sessions.links import Turn

MAX_NAMED_SESSIONS = 5_000
MAX_STOPPED_SESSIONS = 2_000
"""At 10 to 20 KB a session, these and the limit on turns bound what we add to an app."""
MAX_ID_CHARACTERS = 256


class Stop(Struct):
    verdict: Verdict
    decided_by: str
    touched_at: float
    """When it was made, or last refused a call."""
    refusals: int = 0
    announced: bool = False
    """To the app's hooks."""
    tasks_told: set[str] = set()
    words_of_user: tuple[int, ...] | None = None
    """Of the first refused request. Sending that again is not a person speaking."""


class Session(Struct, eq=False, weakref=True):
    scope: str
    id: str
    named: bool
    """The app gave the id, so other processes may know it too."""
    watch: Watch
    writer: int
    among: Sessions
    run: int = 0
    run_began_at: float = 0
    progress: int = 0
    repeats_without_error: bool = False
    backdrops: tuple[int, ...] = ()
    """Hashes of its system prompts, which are read only while it repeats without error."""
    backdrop_moves: bool = False
    unpriced: bool = False
    suspicious: bool = False
    """The Watch's word, as of the last event."""

    # Placing calls
    latest: Turn | None = None
    lanes: Recent[str, Turn] | None = None
    step_ids: dict[int, None] = {}
    main_taken: bool = False
    server_span_id: int = 0
    deepest_hop: int = 0
    shared: bool = False
    """Other processes are serving it."""
    first_context: tuple[int, ...] = ()
    restarts: int = 0
    """How many stopped sessions in a row this thread began with the same prompt."""

    # The ladder
    stop: Stop | None = None
    held: Verdict | None = None
    """The embedded Engine's stop, while the processor has time to make it."""
    held_turns: int = 0
    generation: int = 0
    guessed_openings: int = 0
    fed_by_user: bool = False
    """Its latest results came back as user messages, which are then no sign of a person."""
    heeded_before_nudge: int | None = None
    notices: tuple[Notice, ...] = ()
    trail: Trail | None = None

    # Tools
    blocked_calls: tuple[ToolCall, ...] = ()
    failures: dict[str, Failure] = {}
    """By call id or tool name, until the result shows in a request."""
    effects: dict[str, Future[Any]] = {}
    """Results of this run's calls with side effects, by idempotency key."""
    effects_epoch: int = 0

    # Reporting
    origin: bytes = b""
    log: list[AnyEvent] = []
    events: int = 0
    on_spans: int = 0
    sent: int = 0
    floor: int = 0

    def open_run(self, at: float) -> None:
        self.run += 1
        self.run_began_at = at
        self.stop = self.held = self.heeded_before_nudge = None
        self.blocked_calls = ()

    def forget_effects(self) -> None:
        self.effects = {}
        self.effects_epoch += 1


class Sessions:
    """Unnamed sessions live as long as one of their turns does; stopped ones outlive floods."""

    def __init__(self, engine: Engine, service: str, random: Random) -> None:
        self._engine, self._service, self._random = engine, service, random
        self._all: WeakValueDictionary[tuple[str, str], Session] = WeakValueDictionary()
        self._named: Recent[Session, None] = Recent(MAX_NAMED_SESSIONS)
        self._stopped: Recent[Session, None] = Recent(MAX_STOPPED_SESSIONS)

    def __len__(self) -> int:
        return len(self._all)

    def get(self, scope: str, id: str) -> Session | None:
        return self._all.get((scope, id))

    def named(self, scope: str, id: str, task_type: str = "") -> Session:
        session = self._all.get((scope, id)) or self._new(scope, id, task_type, named=True)
        self._named.put(session, None, time.time())
        return session

    def unnamed(self, scope: str, task_type: str = "") -> Session:
        return self._new(scope, f"{self._random.getrandbits(64):016x}", task_type, named=False)

    def pin(self, session: Session, now: float) -> None:
        self._stopped.put(session, None, now)

    def _new(self, scope: str, id: str, task_type: str, *, named: bool) -> Session:
        watch = self._engine.watch(scope, id, service=self._service, task_type=task_type)
        session = self._all[scope, id] = Session(
            scope, id, named, watch, self._random.getrandbits(63), self
        )
        return session


def session_id(given: object) -> str:
    """Any id that an app or framework gives, as short text that every exporter can encode."""
    text = str(given).encode(errors="backslashreplace").decode()
    if len(text) <= MAX_ID_CHARACTERS:
        return text
    import hashlib

    digest = hashlib.sha256(text.encode()).hexdigest()
    return text[: MAX_ID_CHARACTERS - len(digest)] + digest
