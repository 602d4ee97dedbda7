"""`cycle`: tools or agents come round with a period, and bring nothing new."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "cycle"
WARN_AT, NUDGE_AT = 0.6, 0.75


def count(episode: Episode, memory: Memory, step: Step) -> float:
    period, steps = memory.cycle()
    if period < 2:
        return 0
    # The second lap may be a check of the first, and the episode ends where a person spoke.
    beyond = min(steps, episode.stale + period) - 2 * period
    return max(episode.score, beyond / episode.patience)


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    period, steps = memory.cycle()
    names = ", ".join(episode.agents if len(episode.agents) > 1 else episode.tools) or "replies"
    return f"A cycle of {period} turns ({names}) went on for {steps} turns with nothing new."
