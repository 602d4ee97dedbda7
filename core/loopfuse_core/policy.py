"""The policy: every limit that a user can set, with its default and the reason for it.

The classes mirror the tables of the TOML file. Any limit that may be None is lifted by `false`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from loopfuse_core.schema import PolicyError, merge, parse, unparse

__all__ = [
    "Alerts",
    "Budget",
    "Fleet",
    "Loops",
    "Policy",
    "PolicyError",
    "Price",
    "Profile",
    "ToolLimits",
    "Transitions",
]

Count = Annotated[int, Meta(ge=1, le=10**15)]
Repeats = Annotated[int, Meta(ge=2, le=10**6)]
Amount = Annotated[float, Meta(gt=0, le=1e15)]
Rate = Annotated[float, Meta(ge=0, le=1e15)]


class Loops(Struct, frozen=True):
    """How many turns without progress end a run. The milder rungs come at shares of these."""

    repeat: Repeats | None = 8
    """Good runs do repeat a call, but almost never this often."""
    retry: Repeats | None = 9
    """Recorded good runs have come back from eight identical failures, and none from more."""
    cycle: Repeats | None = 10
    """As `stall`, and at the latest this many turns after the second lap."""
    stall: Repeats | None = 10
    """A score of stale turns, which progress shrinks."""
    chant: bool = True
    pause_s: Amount = 5
    """Turns that wait this long on average are polling or backing off, not spinning."""
    patience: Annotated[float, Meta(ge=1, le=10**6)] = 6
    """Such turns get this many times the limits: 24 minutes of polls half a minute apart."""
    nudge: bool = True
    block: bool = True


class Budget(Struct, frozen=True):
    """Hard limits, for one run unless the name says otherwise."""

    turns: Count | None = 500
    """For each branch, so that parallel work is not mistaken for a long run."""
    cost_usd: Amount | None = 50
    tokens: Count | None = None
    unpriced_tokens: Count | None = 50_000_000
    """Stands in for `cost_usd` where a model's price is unknown: $50 at $1 a million."""
    session_cost_usd_per_day: Amount | None = 200
    """Nothing resets this, so it holds even if runs are started again and again."""
    session_unpriced_tokens_per_day: Count | None = 200_000_000
    duration_s: Amount | None = None
    handoffs: Count | None = None
    handoffs_per_pair: Count | None = None
    consecutive_failures: Count | None = None
    calls_per_tool: Count | None = None
    depth: Count | None = 25
    """Far beyond any designed hierarchy, and soon reached by services that ask each other."""
    fan_out: Count | None = None
    wait_s: Amount | None = 600
    """For `waiting_on`, counted from the target's last sign of life: one model call's timeout."""


class Alerts(Struct, frozen=True):
    """These warn, and never stop."""

    spend_usd_per_hour: Amount | None = 50
    context_tokens: Count | None = 200_000
    """Where many models' windows end, and others' prices double."""


class ToolLimits(Struct, frozen=True):
    repeats: Repeats | None = None
    """Replaces the limits under `loops` for turns that call this tool."""
    calls: Count | None = None
    """Replaces `budget.calls_per_tool`."""
    exempt: bool = False
    """Calls of this tool are neither evidence of a loop nor progress."""


class Transitions(Struct, frozen=True):
    """What may follow what. A name that is not listed may be followed by anything."""

    tools: Mapping[str, tuple[str, ...]] = {}
    agents: Mapping[str, tuple[str, ...]] = {}


class Profile(Struct, frozen=True):
    """The settings that may differ by service, task type or agent."""

    mode: Literal["enforce", "observe"] = "enforce"
    loops: Loops = Loops()
    budget: Budget = Budget()
    alerts: Alerts = Alerts()
    tools: Mapping[str, ToolLimits] = {}
    transitions: Transitions = Transitions()


class Profiles(Struct, frozen=True):
    """Parts of a Profile by name, laid over the policy in this order."""

    service: Mapping[str, dict[str, Any]] = {}
    task_type: Mapping[str, dict[str, Any]] = {}
    agent: Mapping[str, dict[str, Any]] = {}


class Price(Struct, frozen=True):
    """Dollars a million tokens."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None


class Fleet(Struct, frozen=True):
    """Rules across sessions, which only the processor can apply."""

    spend_usd_per_hour: Amount = 50
    breaker_sessions: Count = 5
    """A tool must fail in this many sessions: one stuck agent says nothing about the tool."""
    breaker_failure_rate: Annotated[float, Meta(gt=0, le=1)] = 0.8
    breaker_window_s: Amount = 60
    breaker_open_s: Amount = 30


class Policy(Profile, frozen=True):
    profiles: Profiles = Profiles()
    prices: Mapping[str, Price] = {}
    fleet: Fleet = Fleet()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        policy = parse(data, cls)
        for kind, named in msgspec.structs.asdict(policy.profiles).items():
            for name, overrides in named.items():
                parse(overrides, Profile, ("profiles", kind, name))
        for name, overrides in policy.profiles.agent.items():
            _refuse_run_wide(name, overrides)
        return policy

    def to_dict(self) -> dict[str, Any]:
        """What differs from the defaults, fit for JSON and for TOML."""
        return unparse(self)

    def in_mode(self, mode: str) -> Self:
        """With this mode throughout, whatever a profile says."""
        data = self.to_dict()
        for named in data.get("profiles", {}).values():
            for overrides in named.values():
                overrides.pop("mode", None)
        return self.from_dict(data | {"mode": mode})

    def profile(self, service: str = "", task_type: str = "", agent: str = "") -> Profile:
        """The settings for one piece of work."""
        layers = (
            self.profiles.service.get(service),
            self.profiles.task_type.get(task_type),
            self.profiles.agent.get(agent),
        )
        if not any(layers):
            return self
        data = {k: v for k, v in self.to_dict().items() if k in Profile.__struct_fields__}
        for layer in filter(None, layers):
            data = merge(data, layer)
        return parse(data, Profile)


def _refuse_run_wide(agent: str, overrides: Mapping[str, Any]) -> None:
    """Spending is known by run, not by agent, so such a limit would silently do nothing."""
    run_wide = [f"alerts.{key}" for key in overrides.get("alerts", ())] + [
        f"budget.{key}"
        for key in overrides.get("budget", ())
        if "cost" in key or "tokens" in key or key in ("depth", "fan_out")
    ]
    if run_wide:
        raise PolicyError(
            f"profiles.agent.{agent}.{run_wide[0]} holds for a whole run, not for one agent."
            " Set it at the top, or for a service or a task type."
        )
