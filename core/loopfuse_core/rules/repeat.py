"""`repeat`: the same action gets the same result, turn after turn."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "repeat"
WARN_AT, NUDGE_AT = 0.375, 0.5


def count(episode: Episode, memory: Memory, step: Step) -> float:
    return 0 if step.failure else episode.identical / episode.patience


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    if not step.calls:
        return f"The model gave the same reply {episode.identical} times, and nothing changed."
    tools = ", ".join(dict.fromkeys(call.tool for call in step.calls))
    return f"{tools} gave the same result for the same arguments {episode.identical} times."
