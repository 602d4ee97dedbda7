"""What the processor tells people. The API, the page, the webhook and the store all use these."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple

from loopfuse_core.timeline import Mark
from loopfuse_core.verdict import Verdict
from loopfuse_core.wire import Greeting

OPERATOR = "operator"
Decider = Literal["processor", "embedded", "operator"]


class ShownVerdict(Verdict, frozen=True, array_like=False, tag=False):
    """A Verdict whose JSON names its fields."""

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        return cls(*astuple(verdict))


class StopState(Struct, frozen=True):
    """A stop that is in force."""

    at: float
    rule: str
    decided_by: Decider


class SessionSummary(Struct, frozen=True):
    scope: str
    session: str
    service: str
    task_type: str = ""
    signed: bool = True
    """False for a session read from another instrumentation's spans. It cannot be stopped."""
    started_at: float = 0.0
    last_seen_at: float = 0.0
    turns: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    """Model calls with no known price, which `cost_usd` leaves out."""
    risk: float = 0.0
    stop: StopState | None = None


class CostPoint(Struct, frozen=True):
    """A session's totals after a turn."""

    turn: int
    tokens: int
    cost_usd: float


class SessionView(Struct, frozen=True):
    summary: SessionSummary
    timeline: list[Mark] = []
    cost_curve: list[CostPoint] = []
    verdicts: list[ShownVerdict] = []
    """The latest, oldest first."""
    live: bool = False
    """False for the copy that was stored with an incident."""


class Incident(Struct, frozen=True):
    """A stop, or an alert that a person should see."""

    id: str
    """Ids sort by time."""
    at: float
    verdict: ShownVerdict
    decided_by: Decider
    summary: SessionSummary
    """As it was then. A fleet alert has no `session`."""
    trace_id: str = ""
    span_id: str = ""


class IncidentView(Struct, frozen=True):
    incident: Incident
    session: SessionView | None
    """As it was then; None for a fleet alert."""


class IncidentPage(Struct, frozen=True):
    incidents: list[Incident]
    """Newest first."""
    next: str | None
    """Pass it as `before` for the next page."""


class SessionPage(Struct, frozen=True):
    sessions: list[SessionSummary]
    total: int


class Outcome(Struct, frozen=True):
    """The answer to an operator's stop or resume."""

    scope: str
    session: str
    stopped: bool
    changed: bool
    """False if the session was in that state already."""
    stored: bool
    """False while the store is out of reach: it holds on this processor, and is written later."""


class EndpointStatus(Struct, frozen=True):
    """One process's kill switch."""

    endpoint: str
    scope: str
    service: str
    key_id: str
    last_seen_at: float
    greeting: Greeting | None
    last_result: str
    """`pending`, `ok`, `not_allowed`, `unreachable`, `timeout`, `refused` or `error`."""
    last_detail: str
    last_callback_at: float | None
    pending_orders: int


class Status(Struct, frozen=True):
    version: str
    started_at: float
    mode: str
    policy_error: str | None
    """Why the policy file's present contents are not in force."""
    key_id: str
    key_mismatches: int
    """Spans signed with a key that this processor does not hold."""
    spans: dict[str, int]
    """Received, by kind: `loopfuse`, `genai` (other instrumentations') and `other`."""
    spans_dropped: dict[str, int]
    live_sessions: int
    stops_in_force: int
    store_error: str | None
    allowed_networks: list[str]
    endpoints_total: int
    endpoints: list[EndpointStatus]
    """The most recently seen."""
