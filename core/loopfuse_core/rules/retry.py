"""`retry`: one failure again and again."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "retry"
_VARIED = 2 / 3
"""An attempt with other arguments might have worked, so it counts for less."""


def count(episode: Episode, memory: Memory) -> float:
    if not episode.failure:
        return 0
    return max(episode.identical, episode.retries * _VARIED)


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    tools = ", ".join(dict.fromkeys(call.tool for call in step.calls)) or "An action"
    kind = episode.error.name.lower().replace("_", " ")
    return f"{tools} failed {episode.retries} times with the same error ({kind})."
