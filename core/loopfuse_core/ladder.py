"""From the loop rules' counts to a rung: warn, nudge, block, stop."""

from typing import Protocol

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.policy import Loops, Profile
from loopfuse_core.rules import cycle, repeat, retry, stall
from loopfuse_core.step import Step
from loopfuse_core.verdict import Action

_ORDER = (None, *Action)


class LoopRule(Protocol):
    NAME: str
    WARN_AT: float
    NUDGE_AT: float
    """Shares of the limit. Surer evidence is acted on sooner."""

    def count(self, episode: Episode, memory: Memory, step: Step) -> float:
        """The turns of evidence, to set against the rule's limit."""

    def describe(self, episode: Episode, memory: Memory, step: Step) -> str: ...


LOOP_RULES: tuple[LoopRule, ...] = (retry, repeat, cycle, stall)
"""The most specific first, since a tie goes to the first."""
BLOCK_AT = 0.66
_LEAST_TO_BLOCK = 6


def assess(
    episode: Episode, memory: Memory, step: Step, profile: Profile
) -> tuple[float, LoopRule]:
    """How near its limit the nearest rule is, and that rule."""
    loops = profile.loops
    own_limit = _own_limit(episode, profile) if profile.tools else 0
    risk, nearest = 0.0, LOOP_RULES[-1]
    for rule in LOOP_RULES:
        if limit := getattr(loops, rule.NAME):
            share = rule.count(episode, memory, step) / (own_limit or limit)
            if share > risk:
                risk, nearest = share, rule
    return round(risk, 9), nearest


def climb(episode: Episode, rule: LoopRule, risk: float, step: Step, loops: Loops) -> Action | None:
    """The rung that this risk has reached, if the episode has not had it yet."""
    if risk >= 1:
        return Action.STOP
    if risk >= BLOCK_AT and loops.block and _is_futile(episode, step):
        action = Action.BLOCK
    elif risk >= rule.NUDGE_AT and loops.nudge:
        action = Action.NUDGE
    elif risk >= rule.WARN_AT:
        action = Action.WARN
    else:
        return None
    if _ORDER.index(action) <= _ORDER.index(episode.rung):
        return None
    episode.rung = action
    episode.nudged |= action is Action.NUDGE
    return action


def _is_futile(episode: Episode, step: Step) -> bool:
    """This very call has given one result, with no pause and nothing else done between."""
    running = episode.identical >= _LEAST_TO_BLOCK
    return running and bool(step.calls) and not episode.paced


def _own_limit(episode: Episode, profile: Profile) -> int:
    limits = [profile.tools[tool].repeats for tool in episode.tools if tool in profile.tools]
    return max(filter(None, limits), default=0)
