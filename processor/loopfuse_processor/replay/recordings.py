"""Recorded runs, as chat histories or as other instrumentations' spans, turned into events."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from loopfuse_core.history import StepReader, recorded_events
from loopfuse_core.message import from_chat
from loopfuse_core.policy import Policy
from loopfuse_core.pricing import Pricer
from loopfuse_core.wire import AnyEvent
from loopfuse_processor.replay.files import Files

if TYPE_CHECKING:
    from loopfuse_processor.dialects import DialectReader, ForeignEvents

_START = 1.0
"""Added to a recording's times, since to an event 0 means that there is no time."""


class Recording(NamedTuple):
    """Events of one session: all of a chat history, or the next few from spans."""

    id: str
    events: Iterable[AnyEvent]
    service: str = ""
    task_type: str = ""
    outcome: str | None = None
    scope: str | None = None
    """Set for spans, where more of the session may follow."""


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _ToolCall(Struct):
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None

    def __post_init__(self) -> None:
        if not (self.function or self.custom):
            raise ValueError("Object missing required field `function`")


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    name: str | None = None
    refusal: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    t: Annotated[float, Meta(ge=0, le=1e15)] | None = None


class _Run(Struct):
    messages: list[_Message]
    id: str | int | None = None
    service: str | None = None
    task_type: str | None = None
    outcome: Any = None


def recordings(files: Files, reader: StepReader, policy: Policy) -> Iterator[Recording]:
    spans: DialectReader | None = None
    for place, document in files.documents():
        try:
            if isinstance(document, dict) and "resourceSpans" in document:
                spans = spans or _span_reader(reader, policy)
                yield from _from_spans(document, spans)
            else:
                yield _from_history(place, document, reader)
        except ValueError as error:
            files.report(place, str(error)[:300])
        except RecursionError:
            files.report(place, "the content is nested too deeply")
    if spans is not None:
        yield from map(_from_foreign, spans.flush())


def _from_history(place: str, document: Any, reader: StepReader) -> Recording:
    try:
        run = msgspec.convert(document, _Run, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f'not a run of the form {{"id", "messages"}}: {error}') from None
    messages = [from_chat(message) for message in document["messages"]]
    times = [0.0 if message.t is None else _START + message.t for message in run.messages]
    return Recording(
        place if run.id is None else str(run.id),
        recorded_events(reader, messages, times),
        run.service or "",
        run.task_type or "",
        None if run.outcome is None else str(run.outcome),
    )


def _span_reader(reader: StepReader, policy: Policy) -> DialectReader:
    from loopfuse_processor.dialects import DialectReader  # Protobuf is slow to import.

    return DialectReader(reader, Pricer(policy.prices))


def _from_spans(document: dict[str, Any], spans: DialectReader) -> Iterator[Recording]:
    from loopfuse_processor.otlp_json import parse_traces

    for resource_spans in parse_traces(document).resource_spans:
        yield from map(_from_foreign, spans.read(resource_spans, now=0))


def _from_foreign(found: ForeignEvents) -> Recording:
    return Recording(found.session, found.events, found.service, scope=found.scope)
