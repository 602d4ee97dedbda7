"""The ids of a session's latest span. Only an alert needs them, so they are kept encoded."""

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import Span

SpanIds = bytes
HEAD = slice(2 + 16 + 2 + 8)
"""Where an encoded Span has them: each after a tag and a length."""


def pack(trace_id: bytes, span_id: bytes) -> SpanIds:
    return Span(trace_id=trace_id[:16], span_id=span_id[:8]).SerializeToString()


def unpack(ids: SpanIds) -> tuple[bytes, bytes]:
    """The trace's id and the span's. An alert on a span that lacks one links to no trace."""
    try:
        span = Span.FromString(ids)
    except DecodeError:
        return b"", b""
    return span.trace_id[:16], span.span_id[:8]
