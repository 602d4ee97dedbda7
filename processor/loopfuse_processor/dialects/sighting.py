"""One span, reduced to what matters for finding loops."""

from itertools import chain

from msgspec import Struct
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from loopfuse_core.message import Failure
from loopfuse_processor.dialects import genai, openinference, traceloop
from loopfuse_processor.dialects.activity import Activity, ModelCall, Reading, ToolRun
from loopfuse_processor.dialects.attributes import Attributes, as_text

# The most particular first: Traceloop's spans also follow the conventions.
_DIALECTS = (openinference, traceloop, genai)
MARKERS: tuple[bytes, ...] = tuple(dialect.MARKER for dialect in _DIALECTS)
"""A span that holds none of these is not worth decoding."""


class Source(Struct, frozen=True):
    scope: str
    service: str
    library: str
    """The instrumentation that made the span."""

    @classmethod
    def of(cls, resource: Resource, library: str) -> Source:
        attributes = Attributes(resource.attributes)
        service = attributes.name("service.name") or "unknown_service"
        return cls(attributes.name("service.namespace") or service, service, library)


class Sighting(Struct, frozen=True):
    source: Source
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start: float
    end: float
    activity: Activity
    conversation: str
    agent: str
    failure: Failure | None
    complaint: str
    """The failure's own words."""

    def held_chars(self) -> int:
        """How much of users' content this holds."""
        match self.activity:
            case ToolRun(arguments=arguments, result=result):
                return len(arguments or "") + len(result or "") + len(self.complaint)
            case ModelCall(tail=tail, reply=reply):
                messages = filter(None, (tail.cue, tail.reply, reply, *tail.answers))
                return sum(
                    len(text)
                    for m in messages
                    for text in (m.text, *m.attachments, *(c.arguments for c in m.calls))
                )
        return 0


def sight(span: Span, source: Source) -> Sighting | None:
    """None for a span that is in no dialect, or whose messages are beyond reading."""
    details = (event.attributes for event in span.events if event.name == genai.DETAILS_EVENT)
    attributes = Attributes(chain(*details, span.attributes))
    reading = _read(attributes)
    if reading is None:
        return None
    failure, complaint = _failure(span, attributes)
    return Sighting(
        source,
        span.trace_id,
        span.span_id,
        span.parent_span_id,
        span.start_time_unix_nano / 1e9,
        span.end_time_unix_nano / 1e9,
        reading.activity,
        reading.conversation,
        reading.agent,
        failure,
        complaint,
    )


def _read(attributes: Attributes) -> Reading | None:
    try:
        return next(filter(None, (dialect.read(attributes) for dialect in _DIALECTS)), None)
    except ValueError, RecursionError:
        return None  # JSON that is well formed but too deep, or holds a number out of range.


def _failure(span: Span, attributes: Attributes) -> tuple[Failure | None, str]:
    if span.status.code != Status.STATUS_CODE_ERROR and "error.type" not in attributes:
        return None, ""
    raised = Attributes(chain(*(e.attributes for e in span.events if e.name == "exception")))
    kind = attributes.name("error.type") or raised.name("exception.type")
    complaint = as_text(raised.get("exception.message")) or span.status.message
    # `error.type` is an exception's class or, by the conventions, an HTTP status.
    if len(kind) == 3 and kind.isdecimal():
        return Failure(status=int(kind)), complaint
    return Failure((kind.rpartition(".")[2],) if kind else ()), complaint
