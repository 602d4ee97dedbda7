"""What OpenTelemetry's current context says of a call."""

from dataclasses import dataclass

from opentelemetry import baggage, trace
from opentelemetry.context import Context, get_current

from loopfuse_core import SCOPE_NAME

BAGGAGE_ENTRY = "loopfuse"


@dataclass(frozen=True, slots=True)
class Surroundings:
    context: Context
    trace_id: int = 0
    request_id: int = 0
    """The current span's id, if that span serves a request."""
    anothers_span: trace.Span | None = None
    """The current span, unless it is ours."""
    baggage: object = None
    """Our entry, which may be a stranger's forgery."""


_last = Surroundings(Context())


def current() -> Surroundings:
    """A context never changes, and the calls of one run mostly share one, so it is read once."""
    global _last
    context, known = get_current(), _last
    if known.context is not context:
        known = _last = _read(context)
    return known


def _read(context: Context) -> Surroundings:
    span = trace.get_current_span(context)
    ids, made_by = span.get_span_context(), getattr(span, "instrumentation_scope", None)
    return Surroundings(
        context,
        ids.trace_id,
        ids.span_id if getattr(span, "kind", None) is trace.SpanKind.SERVER else 0,
        span if made_by and made_by.name != SCOPE_NAME else None,
        baggage.get_baggage(BAGGAGE_ENTRY, context),
    )
