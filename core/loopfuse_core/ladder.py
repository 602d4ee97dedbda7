"""From the loop rules' counts to a rung: warn, nudge, block, stop."""

from typing import Protocol

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.policy import Profile
from loopfuse_core.rules import cycle, repeat, retry, stall
from loopfuse_core.step import Step
from loopfuse_core.verdict import Action

_ORDER = (None, *Action)


class LoopRule(Protocol):
    NAME: str

    def count(self, episode: Episode, memory: Memory) -> float:
        """The turns of evidence, to set against the rule's limit."""

    def describe(self, episode: Episode, memory: Memory, step: Step) -> str: ...


LOOP_RULES: tuple[LoopRule, ...] = (retry, repeat, cycle, stall)
"""The most specific first, since a tie goes to the first."""


def assess(
    episode: Episode, memory: Memory, step: Step, profile: Profile
) -> tuple[float, LoopRule]:
    """The rule that is nearest its limit, and how near."""
    loops = profile.loops
    own = [
        profile.tools[call.tool].repeats or 0 for call in step.calls if call.tool in profile.tools
    ]
    patience = loops.patience if is_paced(episode, profile) else 1
    risk, nearest = 0.0, LOOP_RULES[-1]
    for rule in LOOP_RULES:
        if limit := getattr(loops, rule.NAME):
            share = rule.count(episode, memory) / ((max(own, default=0) or limit) * patience)
            if share > risk:
                risk, nearest = share, rule
    return risk + 1e-9, nearest


def is_paced(episode: Episode, profile: Profile) -> bool:
    return episode.waited_s >= profile.loops.pause_s * episode.stale


def climb(episode: Episode, risk: float, step: Step, profile: Profile) -> Action | None:
    """The rung that this risk has reached, if the episode has not had it yet."""
    loops = profile.loops
    if risk >= 1:
        action = Action.STOP
    elif (
        risk >= 0.75
        and episode.identical >= 6
        and step.calls
        and loops.block
        and not is_paced(episode, profile)
    ):
        action = Action.BLOCK
    elif risk >= 0.5 and loops.nudge:
        action = Action.NUDGE
    elif risk >= 0.375:
        action = Action.WARN
    else:
        return None
    if action is not Action.STOP and _ORDER.index(action) <= _ORDER.index(episode.rung):
        return None
    episode.rung = action
    episode.nudged |= action is Action.NUDGE
    return action
