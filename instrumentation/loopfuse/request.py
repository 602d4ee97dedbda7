"""A model call as the gate sees it, whichever client or framework makes it."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from opentelemetry.util.types import AttributeValue

from loopfuse.scope import Frame
from loopfuse_core.message import Message
from loopfuse_core.pricing import Usage

CHAT = "chat"
EMBEDDINGS = "embeddings"


class Request(Struct):
    operation: str
    provider: str
    model: str
    history: Callable[[], Iterator[Message]]
    """Newest first, and lazy: the gate reads only the end, so cost does not grow with length."""
    size: int
    """How many items the history has."""
    attributes: dict[str, AttributeValue]
    """More for the span. No content."""
    rest: object = None
    """Everything else that is sent, such as tools and settings. Only its `repr` is read."""
    previous_id: str = ""
    """The response that this continues, where the provider keeps the history."""
    conversation: str = ""
    """The provider's own session id."""
    frame: Frame | None = None
    """Where the adapter knows better than `scope.frame()`."""
    api_url: str = ""
    """Tells whose prices apply, where one client speaks to many providers."""
    is_turn: bool = True
    """False for embeddings."""


class Reply(Struct):
    choices: tuple[Message, ...] = ()
    usage: Usage | None = None
    """None if the provider gave none: it is then estimated. All zero for a cache hit."""
    id: str = ""
    model: str = ""
    finish_reasons: tuple[str, ...] = ()
    service_tier: str = ""
    is_kept: bool = True
    """The provider may keep it, so that a later request need name only its id."""
