"""`budget`: hard limits on what a run may use, and the alerts on spend and context."""

import sys
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from msgspec import Struct, field

from loopfuse_core.policy import Alerts, Budget, Profile
from loopfuse_core.step import MAIN_BRANCH, Spend, Step

NAME = "budget"
NEAR = 0.9
"""The share of a budget from which a session is suspicious."""
_NO_LIMIT = float("inf")
_HOUR_S = 3600
_DAY_S = 24 * _HOUR_S
_MOST_NAMES = 256
"""Counted in one run. A model that invents tool names must not grow a Watch."""


@dataclass(frozen=True, slots=True)
class Calm:
    """Below all of these no limit is near and no alert is due, so an event needs no closer look.

    The first two are of a whole session, which no run, hour or day can exceed.
    """

    cost_usd: float
    tokens: int
    input_tokens: int
    depth: int
    turns: int
    """Zero if every Step must be checked."""

    @classmethod
    def under(cls, profile: Profile, *, varies_by_agent: bool) -> Self:
        budget, alerts, moves = profile.budget, profile.alerts, profile.transitions
        costs = budget.cost_usd, budget.session_cost_usd_per_day, alerts.spend_usd_per_hour
        tokens = budget.tokens, budget.unpriced_tokens, budget.session_unpriced_tokens_per_day
        each_step = budget.duration_s or moves.tools or moves.agents or Tallies.wanted(profile)
        return cls(
            NEAR * _least(*costs),
            0 if budget.fan_out else int(NEAR * _least(*tokens)),
            int(_least(alerts.context_tokens)),
            int(_least(budget.depth)),
            0 if each_step or varies_by_agent else int(NEAR * _least(budget.turns)),
        )


class Meter(Struct, eq=False, gc=False):
    """What a session has spent: in all, in this run, this hour and the last day."""

    tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0
    is_calm: bool = True
    """As of the last Spend."""
    run_start: tuple[int, float, int] = (0, 0.0, 0)
    run_began: float | None = None
    alerted: tuple[str, ...] = ()
    hour_ends: float = -_NO_LIMIT
    hours: array[float] = field(default_factory=array("d").__copy__)
    """For each hour of the last day: its end, and the cost and unpriced tokens before it."""

    def start_run(self) -> None:
        self.run_start = (self.tokens, self.cost_usd, self.unpriced)
        self.run_began = None
        self.alerted = ()

    def add(self, spend: Spend, calm: Calm) -> None:
        if spend.at >= self.hour_ends:
            self.start_hour(spend.at)
        if self.run_began is None:
            self.run_began = spend.at or None
        self.tokens += spend.input_tokens + spend.output_tokens
        if spend.cost_usd is None:
            self.unpriced += spend.input_tokens + spend.output_tokens
        else:
            self.cost_usd += spend.cost_usd
        self.is_calm = (
            self.cost_usd < calm.cost_usd
            and self.tokens < calm.tokens
            and spend.input_tokens < calm.input_tokens
            and spend.depth < calm.depth
        )

    def in_run(self) -> tuple[int, float | None]:
        """Tokens and cost. The cost is unknown if any price was."""
        tokens, cost_usd, unpriced = self.run_start
        return self.tokens - tokens, None if self.unpriced > unpriced else self.cost_usd - cost_usd

    def overrun(self, budget: Budget) -> str | None:
        for used, limit, sentence in self._readings(budget):
            if limit and used >= limit:
                return sentence.format(used, limit)
        return None

    def share_used(self, budget: Budget, turns: int) -> float:
        shares = [used / limit for used, limit, _ in self._readings(budget) if limit]
        return max(turns / (budget.turns or _NO_LIMIT), 0.0, *shares)

    def alert(self, alerts: Alerts, spend: Spend) -> str | None:
        """Each alert comes once a run."""
        context, rate = alerts.context_tokens, alerts.spend_usd_per_hour
        if context and spend.input_tokens >= context and spend.is_turn and self._first("context"):
            return f"The context has grown to {spend.input_tokens:,} tokens."
        spent = self.cost_usd - self.hours[-2] if self.hours else 0
        if rate and spent >= rate and self._first("rate"):
            return f"The session spent ${spent:,.2f} within an hour."
        return None

    def _first(self, alert: str) -> bool:
        if alert in self.alerted:
            return False
        self.alerted += (alert,)
        return True

    def start_hour(self, at: float) -> None:
        self.hour_ends = at + _HOUR_S
        self.hours.fromlist([self.hour_ends, self.cost_usd, self.unpriced])
        while self.hours[0] < at - _DAY_S:
            del self.hours[:3]

    def _readings(self, budget: Budget) -> Iterator[tuple[float, float | None, str]]:
        tokens, cost_usd, unpriced = self.run_start
        yield self.cost_usd - cost_usd, budget.cost_usd, "The run spent ${:,.2f} of ${:,.2f}."
        yield self.tokens - tokens, budget.tokens, "The run used {:,} of {:,} tokens."
        yield (
            self.unpriced - unpriced,
            budget.unpriced_tokens,
            "The run used {:,} of {:,} tokens whose price is unknown.",
        )
        _, day_cost_usd, day_unpriced = self.hours[:3] or (0, 0, 0)
        yield (
            self.cost_usd - day_cost_usd,
            budget.session_cost_usd_per_day,
            "The session spent ${:,.2f} of ${:,.2f} in 24 hours.",
        )
        yield (
            self.unpriced - day_unpriced,
            budget.session_unpriced_tokens_per_day,
            "The session used {:,.0f} of {:,} tokens whose price is unknown in 24 hours.",
        )


class Tallies:
    """A run's counts for the budgets that are off by default, kept only where one is set."""

    __slots__ = ("branches", "calls", "failures", "handoffs", "pairs")

    def __init__(self) -> None:
        self.handoffs = 0
        self.calls: Counter[str] = Counter()
        self.pairs: Counter[str] = Counter()
        self.failures: dict[int, int] = {}
        self.branches: set[int] = set()

    @staticmethod
    def wanted(profile: Profile) -> bool:
        budget = profile.budget
        return bool(
            budget.handoffs
            or budget.handoffs_per_pair
            or budget.consecutive_failures
            or budget.calls_per_tool
            or profile.tools
        )

    def add_step(self, step: Step, last_agent: str, profile: Profile) -> str | None:
        overruns = (
            self._add_handoff(last_agent, step.agent, profile.budget),
            self._add_failure(step, profile.budget.consecutive_failures),
            *(self._add_call(call.tool, profile) for call in step.calls),
        )
        return next(filter(None, overruns), None)

    def add_branch(self, branch: int, limit: int) -> str | None:
        if branch != MAIN_BRANCH and len(self.branches) <= limit:
            self.branches.add(branch)
        return f"The run opened more than {limit} branches." if len(self.branches) > limit else None

    def _add_handoff(self, giver: str, taker: str, budget: Budget) -> str | None:
        if not giver or not taker or giver == taker:
            return None
        self.handoffs += 1
        if self.handoffs > (budget.handoffs or _NO_LIMIT):
            return f"The run made more than {budget.handoffs} handoffs."
        pair = " and ".join(sorted((giver, taker)))
        if _count(self.pairs, pair) > (budget.handoffs_per_pair or _NO_LIMIT):
            return f"{pair} handed over to each other more than {budget.handoffs_per_pair} times."
        return None

    def _add_failure(self, step: Step, limit: int | None) -> str | None:
        failures = self.failures.pop(step.branch, 0) + 1
        if not (limit and step.error):
            return None
        if len(self.failures) < _MOST_NAMES:
            self.failures[step.branch] = failures
        return f"{failures} turns failed in a row." if failures >= limit else None

    def _add_call(self, tool: str, profile: Profile) -> str | None:
        own = profile.tools.get(tool)
        limit = (own and own.calls) or profile.budget.calls_per_tool
        if limit and _count(self.calls, tool) > limit:
            return f"{tool} was called more than {limit} times."
        return None


def _least(*limits: float | None) -> float:
    return min(filter(None, limits), default=sys.maxsize)


def _count(counter: Counter[str], name: str) -> int:
    if name in counter or len(counter) < _MOST_NAMES:
        counter[name] += 1
    return counter[name]
