"""All that the Engine holds for one session. Every part of it is bounded."""

import math
from zlib import crc32

import msgspec
from msgspec import Struct

from loopfuse_core.branch import Branch
from loopfuse_core.policy import Policy, Profile
from loopfuse_core.rules.budget import Meter, Tallies
from loopfuse_core.step import MAIN_BRANCH, RELAY_BRANCH, ErrorClass, Spend, Step

TIMELINE_STEPS = 32
MOST_BRANCHES = 128
MOST_UNANSWERED = 16
_TOOLS_MARKED = 3
_NEAR_BUDGET = 0.9
SUSPICIOUS_RISK = 0.3
"""Reached by the third identical Step: a turn before the nudge."""


class Mark(Struct, frozen=True, array_like=True, gc=False):
    """One Step of a timeline."""

    turn: int
    at: float
    branch: int
    agent: str
    tools: tuple[str, ...]
    action: int
    """Equal for like actions."""
    stale: bool
    error: ErrorClass
    tokens: int
    cost_usd: float | None


_encode = msgspec.msgpack.Encoder().encode
_decode_mark = msgspec.msgpack.Decoder(Mark).decode


class Watch:
    """One session. Callers read the totals and properties; the rest is the Engine's."""

    __slots__ = (
        "__weakref__",
        "branches",
        "marks",
        "meter",
        "nudges_heeded",
        "policy",
        "profile",
        "scope",
        "service",
        "session",
        "spends",
        "steps",
        "stopped",
        "tallies",
        "task_type",
        "unanswered",
    )

    def __init__(self, scope: str, session: str, service: str, task_type: str) -> None:
        self.scope, self.session, self.service, self.task_type = scope, session, service, task_type
        self.nudges_heeded = self.spends = self.steps = 0
        self.stopped = False
        self.policy: Policy | None = None
        """The one that `profile` was taken from."""
        self.profile: Profile
        self.meter = Meter()
        self.tallies: Tallies | None = None
        self.branches: dict[int, Branch] = {}
        self.unanswered: dict[int, tuple[int, Spend]] = {}
        """By branch, the turn whose Step is still to come."""
        self.marks: list[bytes] = []

    @property
    def turns(self) -> int:
        # Not every Spend gets a Step, and a process that joins late has Steps with no Spend.
        return max(self.spends, self.steps)

    @property
    def tokens(self) -> int:
        return self.meter.tokens

    @property
    def cost_usd(self) -> float:
        """Of the calls whose price is known."""
        return self.meter.cost_usd

    @property
    def run_turns(self) -> int:
        """Of this run's longest branch: what the turn budget counts."""
        return max([branch.turns for branch in self.branches.values()], default=0)

    @property
    def loop_risk(self) -> float:
        return max([branch.risk for branch in self.branches.values()], default=0.0)

    @property
    def risk(self) -> float:
        """From 0 to 1: how near a stop."""
        if self.stopped:
            return 1.0
        return min(1.0, max(self.loop_risk, self._budget_used()))

    @property
    def suspicious(self) -> bool:
        # The app asks after every event, so this builds no list.
        if self.stopped or not self.policy:
            return self.stopped
        budget = self.profile.budget
        many_turns = _NEAR_BUDGET * (budget.turns or math.inf)
        for branch in self.branches.values():
            if branch.risk >= SUSPICIOUS_RISK or branch.turns >= many_turns:
                return True
        return not self.meter.is_far_from(budget) and self._budget_used() >= _NEAR_BUDGET

    def timeline(self) -> list[Mark]:
        """The recent Steps, oldest first."""
        return list(map(_decode_mark, self.marks))

    def mark(
        self, step: Step, tools: tuple[str, ...], turn: int, spend: Spend | None, stale: bool
    ) -> None:
        tokens, cost_usd = 0, None
        if spend is not None:
            tokens, cost_usd = spend.input_tokens + spend.output_tokens, spend.cost_usd
        where = (turn, step.at, step.branch, step.agent, tools[:_TOOLS_MARKED])
        # Packed, a Mark takes a quarter of the room.
        marks = self.marks
        marks.append(_encode((*where, crc32(step.action), stale, step.error, tokens, cost_usd)))
        if len(marks) > TIMELINE_STEPS:
            del marks[0]

    def start_run(self, *, forget: bool) -> None:
        self.stopped, self.tallies = False, None
        self.meter.start_run()
        if forget:
            self.branches.clear()
        for branch in self.branches.values():
            branch.turns = 0

    def open_branch(self, step: Step) -> Branch:
        branches = self.branches
        if len(branches) >= MOST_BRANCHES:
            # At random: branches that take turns would each be the oldest just before their next.
            held = [key for key in branches if key not in (MAIN_BRANCH, RELAY_BRANCH)]
            start = hash((self.steps, step.branch)) % len(held)
            del branches[min(held[start : start + 4], key=lambda key: branches[key].risk)]
        branch = branches[step.branch] = Branch()
        return branch

    def _budget_used(self) -> float:
        return self.meter.share_used(self.profile.budget, self.run_turns) if self.policy else 0.0
