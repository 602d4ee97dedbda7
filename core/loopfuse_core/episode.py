"""A stretch of a branch in which little is new: the counts that the loop rules read."""

from loopfuse_core.memory import News
from loopfuse_core.policy import Loops
from loopfuse_core.step import ErrorClass, Spend, Step
from loopfuse_core.verdict import Action, Evidence

DOUBTFUL = 0.75
"""The weight of a stale Step that good work takes too: all but a plain repeat or a same error."""
DOUBT_CEILING = 0.8
"""Second looks and echoes take the score to this share of the limit at most, never to a stop."""
THOUGHT_AGAIN = 1.0
"""Added where the model also repeats its reasoning word for word."""
KEPT_BY_NEW, KEPT_BY_OLD = 0.6, 0.9
"""The share of the score that is left by a result that is all new, and by one that is half old.

Taking off a share, not an amount, is why look-backs cannot add up over a long good run.
"""
_OVER_BELOW = 0.3
_TURNS_SHOWN = 16
_NAMES_SHOWN = 6


class Episode:
    __slots__ = (
        "agents",
        "cost_usd",
        "error",
        "failure",
        "first_wait_s",
        "identical",
        "nudged",
        "retries",
        "rung",
        "score",
        "stale",
        "tokens",
        "tools",
        "turns",
        "varied",
        "waited_s",
    )

    def __init__(self, first_wait_s: float) -> None:
        self.score = 0.0
        """Stale Steps, weighted, less what progress has taken off."""
        self.identical = 1
        """Steps running with the same action and result."""
        self.failure = b""
        self.retries = self.varied = 0
        """How often that failure has come, and how often for a new action."""
        self.error = ErrorClass.NONE
        self.rung: Action | None = None
        self.nudged = False
        self.stale = self.tokens = 0
        self.first_wait_s, self.waited_s = first_wait_s, 0.0
        self.cost_usd: float | None = 0.0
        self.turns: tuple[int, ...] = ()
        self.tools: tuple[str, ...] = ()
        self.agents: tuple[str, ...] = ()

    def worsen(self, step: Step, news: News, thought_again: bool, loops: Loops) -> None:
        if news is News.SAME_ERROR and step.brief:
            return  # Items of a batch may fail alike. Only an unbroken run of them counts.
        weight = 1.0 if news >= News.SAME_ERROR else DOUBTFUL
        score = self.score + weight + THOUGHT_AGAIN * (thought_again and self.identical == 1)
        if news <= News.REVISIT:
            ceiling = DOUBT_CEILING * min(loops.stall or score, loops.cycle or score)
            score = max(self.score, min(score, ceiling))
        self.score = score

    def ease(self, old_share: float) -> bool:
        """Take in progress. True if that ends the episode."""
        self.score *= KEPT_BY_NEW + (KEPT_BY_OLD - KEPT_BY_NEW) * min(1.0, 2 * old_share)
        return self.score < _OVER_BELOW and not self.retries

    def record(self, step: Step, turn: int, spend: Spend | None) -> None:
        self.stale += 1
        self.waited_s += step.waited_s
        self.error = step.error
        self.turns = (*self.turns[1 - _TURNS_SHOWN :], turn)
        self.tools = _with(self.tools, [call.tool for call in step.calls])
        self.agents = _with(self.agents, [step.agent] if step.agent else [])
        if spend is not None:
            self.tokens += spend.input_tokens + spend.output_tokens
        if spend is None or spend.cost_usd is None or self.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd += spend.cost_usd

    def is_paced(self, step: Step, loops: Loops) -> bool:
        """The agent waits between its tries, or backs off from an error that may pass."""
        if step.error is ErrorClass.INVALID_ARGUMENTS:
            return False
        backs_off = step.error is ErrorClass.TRANSIENT and (
            step.waited_s >= max(1.0, 2 * self.first_wait_s)
        )
        return backs_off or self.waited_s >= loops.pause_s * max(1, self.stale)

    def evidence(self, summary: str) -> Evidence:
        return Evidence(summary, self.turns, self.tools, self.tokens, self.cost_usd)


def _with(names: tuple[str, ...], more: list[str]) -> tuple[str, ...]:
    """The latest few names, each once."""
    return tuple(dict.fromkeys([*names, *more]))[-_NAMES_SHOWN:]
