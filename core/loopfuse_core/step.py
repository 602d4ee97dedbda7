"""The events that the Engine judges. They hold fingerprints and numbers, never content."""

from enum import IntEnum, StrEnum
from typing import Annotated

from msgspec import Meta, Struct

MAIN_BRANCH = 0
RELAY_BRANCH = 1
"""The hops of a task that services pass on to each other, one Step a hop."""
RESULT_SKETCH_SIZE = 48
THOUGHT_SKETCH_SIZE = 32

# One absurd figure would spoil a counter for good, so a Report that holds one is not readable.
Tokens = Annotated[int, Meta(ge=0, le=2**40)]
Dollars = Annotated[float, Meta(ge=0, le=1e30)]


class ErrorClass(IntEnum):
    NONE = 0
    TRANSIENT = 1
    PERMANENT = 2
    INVALID_ARGUMENTS = 3


class Status(StrEnum):
    """How a run ended."""

    COMPLETED = "completed"
    STUCK = "stuck"
    OVER_BUDGET = "over_budget"
    FAILED = "failed"
    GAVE_UP = "gave_up"
    STOPPED_BY_OPERATOR = "stopped_by_operator"


class Form(IntEnum):
    """What kind of turn a Step was."""

    CALLS = 0
    NOTE = 1
    """A call that holds only prose and is only acknowledged, as when a model thinks aloud."""
    EXCHANGE = 2
    """Text that a user message answered: a person, or a program that feeds observations back."""
    TALK = 3
    """Text with no answer, as between agents."""
    REFUSED = 4
    """Calls that we blocked ourselves. Our own refusal is never new evidence."""


class Call(Struct, frozen=True, array_like=True, gc=False):
    """One tool call of a Step."""

    tool: str
    key: int
    """The keyed hash of the tool and its normalised arguments."""
    error: ErrorClass


class Event(Struct, frozen=True, array_like=True, gc=False):
    at: float
    """Seconds on the writer's wall clock; 0 where a recording has no times."""


class Step(Event, frozen=True, tag=1):
    """One model turn with its calls and their results. Parallel calls are one Step."""

    id: int
    """The same in every process that reads this turn from a history; 0 if there is no telling."""
    branch: int
    """Branches of a run, such as sub-agents and parallel work, keep their own evidence."""
    agent: str
    waited_s: float
    """From the end of the model's reply to the request that carried its results."""
    progress: int
    """A keyed hash of the state last given to `loopfuse.progress`; 0 if none."""
    calls: tuple[Call, ...]
    form: Form = Form.CALLS
    error: ErrorClass = ErrorClass.NONE
    """Set if everything that the turn tried failed."""
    action: bytes = b""
    """The hash of what the model did."""
    outcome: bytes = b""
    """The hash of the action with its result, volatile parts masked."""
    failure: bytes = b""
    """The hash of the error alone, blind to its numbers; empty if there was none."""
    action_sketch: str = ""
    """A sample of the action's words, one keyed character each."""
    result_sketch: str = ""
    """Likewise of the result's lines and sentences."""
    thought_sketch: str = ""
    """Likewise of the sentences of the reasoning beside the action."""
    brief: bool = False
    """The result is as short as an acknowledgement."""

    @property
    def is_sampled(self) -> bool:
        """The result had more passages than its sketch holds."""
        return len(self.result_sketch) >= RESULT_SKETCH_SIZE


class Spend(Event, frozen=True, tag=2):
    """One paid model call. It is known a turn before its Step, whose results are still to come."""

    branch: int
    depth: int
    """How many agents or services lie between this call and the start of the run."""
    input_tokens: Tokens
    output_tokens: Tokens
    cost_usd: Dollars | None
    """None where the price is unknown."""
    is_turn: bool = True
    """False for embeddings."""


class Opening(Event, frozen=True, tag=3):
    """A person spoke, so a new run starts and a stop for the last one is lifted."""

    sure: bool
    """Known from the app's structure. A guess never clears what has been seen."""


class Wait(Event, frozen=True, tag=4):
    """The start or the end of a `loopfuse.waiting_on` block."""

    id: int
    agent: str
    """The waiter, where agents of one session wait on each other; empty where sessions do."""
    target: str
    """An agent of this session if `agent` is given, and otherwise a session in the same scope."""
    limit_s: float | None = None
    ended: bool = False


class Ending(Event, frozen=True, tag=5):
    """A run is over."""

    status: Status


class Gap(Event, frozen=True, tag=6):
    """Events were lost here. What is missing is unknown, never evidence."""
