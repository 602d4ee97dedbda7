"""All that the Engine holds for one session. Every part of it is bounded."""

from loopfuse_core.branch import Branch
from loopfuse_core.policy import Policy, Profile
from loopfuse_core.rules.budget import NEAR, Calm, Meter, Tallies
from loopfuse_core.step import MAIN_BRANCH, RELAY_BRANCH, Spend, Step
from loopfuse_core.timeline import Timeline

MOST_BRANCHES = 128
MOST_UNANSWERED = 16
SUSPICIOUS_RISK = 0.3
"""Reached by the third identical Step: a turn before the nudge."""


class Watch:
    """One session. Callers read the totals and properties; the rest is the Engine's."""

    __slots__ = (
        "__weakref__",
        "branches",
        "calm",
        "meter",
        "nudges_heeded",
        "policy",
        "profile",
        "scope",
        "service",
        "session",
        "steps",
        "stopped",
        "tallies",
        "task_type",
        "timeline",
        "turns",
        "unanswered",
    )

    def __init__(self, scope: str, session: str, service: str, task_type: str) -> None:
        self.scope, self.session, self.service, self.task_type = scope, session, service, task_type
        self.nudges_heeded = self.steps = 0
        self.turns = 0
        """Of Spends, or of Steps if those are more, as in a process that joined late."""
        self.stopped = False
        self.policy: Policy | None = None
        """The one that `profile` was taken from."""
        self.profile: Profile
        self.calm: Calm
        self.meter = Meter()
        self.tallies: Tallies | None = None
        self.branches: dict[int, Branch] = {}
        self.unanswered: dict[int, tuple[int, Spend]] = {}
        """By branch, the turn whose Step is still to come."""
        self.timeline: Timeline | None = None
        """Kept only for a caller that sets it."""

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
        for branch in self.branches.values():
            if branch.risk >= SUSPICIOUS_RISK:
                return True
            if branch.turns >= self.calm.turns and self._budget_used() >= NEAR:
                return True
        return not self.meter.is_calm and self._budget_used() >= NEAR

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
