"""A stretch of a branch in which little is new: the counts that the loop rules read."""

from loopfuse_core import receipt
from loopfuse_core.memory import LONGEST_PERIOD, News
from loopfuse_core.policy import Loops
from loopfuse_core.step import ErrorClass, Step
from loopfuse_core.verdict import Action, Evidence

UNSURE_WEIGHT = 0.9
"""A stale Step counts 1, but less if it is only a second look, or was judged by likeness."""
RUT_WEIGHT = 1.5
"""Good work does read a thing twice or three times, but seldom a fourth."""
MOST_DOUBT = 7.0
"""Second looks and short echoes add this much at most, so alone they never stop a run."""
THOUGHT_SWAY = 1 / 3
"""Reasoning that is all old adds this share to a Step's weight. All new, it may take it off."""
KEPT_BY_NEW, KEPT_BY_OLD = 0.6, 0.9
"""The share of the score that is left by a result that is all new, and by one that is part old.

Taking off a share, not an amount, is why look-backs cannot add up over a long good run.
"""
_PART_OLD = 1 / 3
_STEPS_PER_PAUSE = 3
_OVER_BELOW = 1.0
_TURNS_SHOWN = 16
_NAMES_SHOWN = 6


class Episode:
    __slots__ = (
        "agents",
        "before_streak",
        "certain",
        "cost_usd",
        "doubt",
        "error",
        "failure",
        "first_wait_s",
        "identical",
        "lap",
        "nudged",
        "paced",
        "patience",
        "retries",
        "rung",
        "since_sleep",
        "stale",
        "tokens",
        "tools",
        "turns",
        "varied",
        "waited_s",
        "waits",
    )

    def __init__(self) -> None:
        self.certain = self.doubt = 0.0
        """The two parts of the score."""
        self.identical = 1
        """Steps running with the same action and result."""
        self.before_streak = (0.0, 0.0)
        self.failure = b""
        self.retries = self.varied = 0
        """How often that failure has come, and how often for a new action."""
        self.error = ErrorClass.NONE
        self.rung: Action | None = None
        self.nudged = False
        self.stale = self.tokens = 0
        self.first_wait_s = self.waited_s = 0.0
        self.waits, self.paced, self.patience = 0, False, 1.0
        """With the two above, since the last progress."""
        self.lap = self.since_sleep = 0
        """Stale Steps between the last two sleeps, and since the last."""
        self.cost_usd: float | None = 0.0
        self.turns: tuple[int, ...] = ()
        self.tools: tuple[str, ...] = ()
        self.agents: tuple[str, ...] = ()

    @property
    def score(self) -> float:
        """Stale Steps, weighted, less what progress has taken off."""
        return self.certain + min(self.doubt, MOST_DOUBT)

    def pace(self, step: Step, loops: Loops) -> None:
        """Allow more time if the agent waits between its tries, or backs off from an error."""
        self.waited_s += step.waited_s
        self.waits += 1
        backs_off = step.error is ErrorClass.TRANSIENT and (
            step.waited_s >= max(1.0, 2 * self.first_wait_s)
        )
        pauses = self.waited_s >= loops.pause_s * self.waits
        lap = self._lap_after(step, loops)
        waits = backs_off or pauses or lap > 2
        self.paced = waits and step.error is not ErrorClass.INVALID_ARGUMENTS
        self.patience = loops.patience * max(1.0, lap / 2) if self.paced else 1.0

    def _lap_after(self, step: Step, loops: Loops) -> int:
        """How many Steps share one sleep, as when several jobs are polled in turn; 0 if none do."""
        self.since_sleep += 1
        if step.waited_s >= loops.pause_s and step.brief and not step.error:
            self.lap, self.since_sleep = min(self.since_sleep, LONGEST_PERIOD), 0
        elif self.since_sleep > self.lap:
            self.lap = 0
        return self.lap

    def restart_pace(self, waited_s: float, loops: Loops) -> None:
        """The Step before a stale one may have been its pause, or merely slow work."""
        self.first_wait_s, self.waits = waited_s, 0
        self.waited_s = min(waited_s, _STEPS_PER_PAUSE * loops.pause_s)

    def worsen(self, step: Step, news: News, old_thought: float, after_brief: bool) -> None:
        if self.identical == 2:
            self.before_streak = self.certain, self.doubt
        if news is News.SAME_ERROR and step.brief:
            return  # Items of a batch may fail alike. Only an unbroken run of them counts.
        # Identical Steps have rules of their own, which this score must not overtake.
        weight = (1.0 if self.identical > 1 else _weigh(step, news, old_thought)) / self.patience
        if news is News.REVISIT:
            self.doubt += weight
        elif news is News.ECHO and not step.is_sampled:
            self.doubt += weight
            # The answer did move, which is some progress: enough to outweigh a routine check.
            self.certain *= KEPT_BY_NEW if after_brief else KEPT_BY_OLD
        else:
            self.certain += weight

    def forgive_streak(self) -> None:
        if self.identical > 1:
            (self.certain, self.doubt), self.identical = self.before_streak, 1

    def ease(self, old_share: float) -> bool:
        """Take in progress. True if that ends the episode."""
        kept = KEPT_BY_NEW + (KEPT_BY_OLD - KEPT_BY_NEW) * min(1.0, old_share / _PART_OLD)
        self.certain *= kept
        self.doubt *= kept
        return self.certain + self.doubt < _OVER_BELOW and not self.retries

    def record(self, step: Step, paid: receipt.Receipt) -> None:
        turn, tokens, cost_usd = receipt.read(paid)
        self.stale += 1
        self.error = step.error
        self.turns = (*self.turns[1 - _TURNS_SHOWN :], turn)
        self.tools = _with(self.tools, [call.tool for call in step.calls])
        self.agents = _with(self.agents, [step.agent] if step.agent else [])
        self.tokens += tokens
        if cost_usd is None or self.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd += cost_usd

    def evidence(self, summary: str) -> Evidence:
        return Evidence(summary, self.turns, self.tools, self.tokens, self.cost_usd)


def _weigh(step: Step, news: News, old_thought: float) -> float:
    # A short answer that keeps coming back may be routine, such as that of a handoff.
    if news is News.RUT:
        if step.brief and step.calls and not step.error:
            return 1.0
        weight = RUT_WEIGHT
    else:
        by_likeness = step.is_sampled or (news is News.COVERED and not step.brief)
        weight = UNSURE_WEIGHT if by_likeness or news is News.REVISIT else 1.0
    sway = THOUGHT_SWAY * (2 * old_thought - 1)
    # A large result may hold what its sample missed, and new reasoning hints that it did.
    return weight * (1 + (sway if step.is_sampled else max(sway, 0)))


def _with(names: tuple[str, ...], more: list[str]) -> tuple[str, ...]:
    """The latest few names, each once."""
    return tuple(dict.fromkeys([*names, *more]))[-_NAMES_SHOWN:]
