"""`cycle`: tools or agents come round with a period, and bring nothing new."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "cycle"
WARN_AT, NUDGE_AT = 0.55, 0.7


def count(episode: Episode, memory: Memory, step: Step) -> float:
    return episode.score if memory.period() > 1 else 0


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    names = ", ".join(episode.agents if len(episode.agents) > 1 else episode.tools) or "replies"
    return f"A cycle of {memory.period()} turns ({names}) came round with nothing new."
