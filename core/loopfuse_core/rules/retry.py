"""`retry`: one failure again and again."""

from loopfuse_core.episode import Episode
from loopfuse_core.memory import Memory
from loopfuse_core.step import Step

NAME = "retry"
WARN_AT, NUDGE_AT = 0.33, 0.44
_VARIED = 0.8
"""A try with other arguments, or after other work, might have succeeded, so it counts for less."""


def count(episode: Episode, memory: Memory, step: Step) -> float:
    tries = episode.retries - (1 - _VARIED) * episode.varied
    return tries / episode.patience if step.failure else 0


def describe(episode: Episode, memory: Memory, step: Step) -> str:
    tools = ", ".join(dict.fromkeys(call.tool for call in step.calls)) or "An action"
    if not episode.error:
        return f"{tools} found nothing {episode.retries} times running."
    kind = episode.error.name.lower().replace("_", " ")
    return f"{tools} failed {episode.retries} times with the same error ({kind})."
