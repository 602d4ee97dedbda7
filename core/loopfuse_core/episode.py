"""A stretch of a branch in which little is new: the counts that the loop rules read."""

from loopfuse_core.memory import News
from loopfuse_core.step import ErrorClass, Form, Spend, Step
from loopfuse_core.verdict import Action, Evidence

_WEIGHTS = {News.COVERED: 1.0, News.SAME_ERROR: 1.0, News.REVISIT: 0.6, News.REPEAT: 1.0}
_KEPT = {News.FRESH: 0.5, News.DEED: 0.7, News.IDLE: 1.0}
"""Progress shrinks the score by a share, so look-backs cannot add up over a long good run."""
_OVER_BELOW = 0.5
_TURNS_SHOWN = 16
_NAMES_SHOWN = 6


class Episode:
    __slots__ = (
        "agents",
        "cost_usd",
        "error",
        "failure",
        "identical",
        "nudged",
        "outcome",
        "retries",
        "rung",
        "score",
        "stale",
        "steps",
        "tokens",
        "tools",
        "turns",
        "waited_s",
    )

    def __init__(self, outcome: bytes, failure: bytes) -> None:
        """Both are of the Step before the first stale one."""
        self.score = 0.0
        """Stale Steps, weighted, less what progress has taken off."""
        self.outcome = outcome
        self.identical = 1
        """Steps running with that outcome."""
        self.failure = failure
        self.retries = 1
        """Steps running with that failure."""
        self.error = ErrorClass.NONE
        self.rung: Action | None = None
        self.nudged = False
        self.steps = self.stale = self.tokens = 0
        self.waited_s = 0.0
        self.cost_usd: float | None = 0.0
        self.turns: tuple[int, ...] = ()
        self.tools: tuple[str, ...] = ()
        self.agents: tuple[str, ...] = ()

    def add(self, step: Step, news: News, outcome: bytes, turn: int, spend: Spend | None) -> None:
        self.score += _WEIGHTS[news]
        self.identical = self.identical + 1 if outcome == self.outcome else 1
        self.outcome = outcome
        if step.form is not Form.REFUSED:
            self.retries = self.retries + 1 if step.failure == self.failure else 1
            self.failure, self.error = step.failure, step.error
        else:
            self.retries += 1
        self.stale += 1
        self.waited_s += step.waited_s
        self.turns = (*self.turns[1 - _TURNS_SHOWN :], turn)
        self.tools = _with(self.tools, [call.tool for call in step.calls])
        self.agents = _with(self.agents, [step.agent] if step.agent else [])
        if spend is not None:
            self.tokens += spend.input_tokens + spend.output_tokens
        if spend is None or spend.cost_usd is None or self.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd += spend.cost_usd

    def ease(self, step: Step, news: News) -> bool:
        """Take in a Step that is not stale. True if the episode is over."""
        if news is not News.IDLE:
            self.outcome, self.identical = step.outcome, 1
            self.failure, self.retries = step.failure, 1
        self.score *= _KEPT[news]
        return self.score < _OVER_BELOW

    def evidence(self, summary: str) -> Evidence:
        return Evidence(summary, self.turns, self.tools, self.tokens, self.cost_usd)


def _with(names: tuple[str, ...], more: list[str]) -> tuple[str, ...]:
    """The latest few names, each once."""
    return tuple(dict.fromkeys([*more, *names]))[:_NAMES_SHOWN]
