"""All that the Engine holds for one session. Every part of it is bounded."""

from msgspec import Struct, field

from loopfuse_core import receipt
from loopfuse_core.branch import Branch
from loopfuse_core.policy import Policy, Profile
from loopfuse_core.rules.budget import NEAR, Calm, Meter, Tallies
from loopfuse_core.step import MAIN_BRANCH, RELAY_BRANCH, Spend, Step
from loopfuse_core.timeline import Timeline

MOST_BRANCHES = 128
_MOST_FIRST_TURNS = 16
SUSPICIOUS_RISK = 0.3
"""Reached by the third identical Step: a turn before the nudge."""


class Watch(Struct, eq=False, gc=False):
    """One session. Callers read the totals and properties; the rest is the Engine's."""

    scope: str
    session: str
    service: str
    task_type: str
    policy: Policy
    """The one that `profile` and `calm` were taken from."""
    profile: Profile
    calm: Calm
    meter: Meter = field(default_factory=Meter)
    turns: int = 0
    """Of Spends, or of Steps if those are more, as in a process that joined late."""
    steps: int = 0
    nudges_heeded: int = 0
    stopped: bool = False
    tallies: Tallies | None = None
    branches: dict[int, Branch] = {}
    first_turns: dict[int, receipt.Receipt] = {}
    """Of branches with no Step yet. Many never have one, and must not push out those that do."""
    timeline: Timeline | None = None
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
        if self.stopped:
            return True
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

    def expect_branch(self, spend: Spend) -> None:
        self.first_turns[spend.branch] = receipt.write(self.turns, spend)
        if len(self.first_turns) > _MOST_FIRST_TURNS:
            del self.first_turns[next(iter(self.first_turns))]

    def open_branch(self, step: Step) -> Branch:
        branches = self.branches
        if len(branches) >= MOST_BRANCHES:
            # At random: branches that take turns would each be the oldest just before their next.
            held = [key for key in branches if key not in (MAIN_BRANCH, RELAY_BRANCH)]
            start = hash((self.steps, step.branch)) % len(held)
            del branches[min(held[start : start + 4], key=lambda key: branches[key].risk)]
        branch = branches[step.branch] = Branch()
        branch.paid = self.first_turns.pop(step.branch, None)
        return branch

    def _budget_used(self) -> float:
        return self.meter.share_used(self.profile.budget, self.run_turns)
