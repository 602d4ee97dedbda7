"""What the Engine decides, and why."""

from enum import StrEnum

from msgspec import Struct

from loopfuse_core.step import MAIN_BRANCH, ErrorClass, Event


class Action(StrEnum):
    """The ladder, mildest first."""

    WARN = "warn"
    NUDGE = "nudge"
    BLOCK = "block"
    STOP = "stop"


class Evidence(Struct, frozen=True):
    summary: str
    """One sentence for a person. It names tools, agents and numbers, and never reaches a model."""
    turns: tuple[int, ...] = ()
    """The turns that it rests on, from 1."""
    tools: tuple[str, ...] = ()
    tokens: int = 0
    """Spent on those turns."""
    cost_usd: float | None = None

    def __str__(self) -> str:
        return self.summary


class Verdict(Event, frozen=True, tag=7):
    """A decision. It is an event too, since an app reports its own to the processor."""

    action: Action
    rule: str
    """A rule's name, or `operator`."""
    turn: int
    """The last model turn paid for, from 1."""
    evidence: Evidence
    enforced: bool = True
    """False in observe mode, where a verdict is recorded and nothing is done."""
    branch: int = MAIN_BRANCH
    error: ErrorClass = ErrorClass.NONE
    """The kind of failure that repeats, which chooses a nudge's advice."""
    call_keys: tuple[int, ...] = ()
    """For a block, the calls to refuse."""
    wait_id: int = 0
    """For a deadlock, the wait to release."""
