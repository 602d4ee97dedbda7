"""`stall`: the actions vary, but their results have all been seen."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "stall"
WARN_AT, NUDGE_AT = 0.6, 0.75


def count(episode: Episode, memory: Memory, step: Step) -> float:
    return episode.score


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    names = ", ".join(episode.tools or episode.agents) or "replies"
    return f"{episode.stale} turns ({names}) brought nothing that the run had not seen."
