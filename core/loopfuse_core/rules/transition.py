"""`transition`: a move between tools or agents that the policy's state machine forbids."""

from collections.abc import Iterable, Mapping

from loopfuse_core.policy import Transitions
from loopfuse_core.step import Step

NAME = "transition"


def forbidden(allowed: Transitions, agent: str, tools: tuple[str, ...], step: Step) -> str | None:
    """Judge the move to `step` from the branch's last agent and its last tools."""
    if agent and step.agent not in ("", agent) and not _allows(allowed.agents, [agent], step.agent):
        return f"The policy does not let {agent} hand over to {step.agent}."
    for call in step.calls if tools else ():
        if not _allows(allowed.tools, tools, call.tool):
            return f"The policy does not let {call.tool} follow {', '.join(tools)}."
    return None


def _allows(moves: Mapping[str, tuple[str, ...]], sources: Iterable[str], target: str) -> bool:
    # Parallel calls have no order, so any of them may be the one that is followed.
    return any(source not in moves or target in moves[source] for source in sources)
