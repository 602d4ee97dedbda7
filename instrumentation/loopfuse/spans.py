"""Our spans, by the GenAI conventions. No prompt, argument, result or exception text is on any."""

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.util.types import AttributeValue

from loopfuse.faults import contained
from loopfuse.request import Reply, Request
from loopfuse.runtime import Runtime
from loopfuse.sessions.links import Turn
from loopfuse.sessions.state import Session
from loopfuse_core import wire
from loopfuse_core.pricing import Usage

OPERATION = "gen_ai.operation.name"
AGENT_NAME = "gen_ai.agent.name"

_SHADOW = "loopfuse.call"
"""Our span's name under another instrumentation's, which has the GenAI attributes already."""


def identify(session: Session | None) -> dict[str, AttributeValue]:
    if session is None:
        return {}
    if session.named:
        return {wire.SESSION_ID: session.id, "gen_ai.conversation.id": session.id}
    return {wire.SESSION_ID: session.id}


@contained
def start_model_span(runtime: Runtime, request: Request, turn: Turn) -> Span:
    outer = getattr(trace.get_current_span(), "attributes", None)
    if outer and outer.get(OPERATION) == request.operation and wire.SESSION_ID not in outer:
        return runtime.tracer.start_span(_SHADOW, attributes={wire.SESSION_ID: turn.session.id})
    attributes = {
        OPERATION: request.operation,
        "gen_ai.provider.name": request.provider,
        **request.attributes,
        **identify(turn.session),
    }
    if request.model:
        attributes["gen_ai.request.model"] = request.model
    if turn.agent and request.is_turn:
        attributes[AGENT_NAME] = turn.agent
    name = f"{request.operation} {request.model}".rstrip()
    return runtime.tracer.start_span(name, kind=SpanKind.CLIENT, attributes=attributes)


def report_alone(runtime: Runtime, session: Session, cost: float | None = None) -> None:
    """A short span for events that no other is left to carry."""
    attributes = identify(session) | ({wire.COST_USD: cost} if cost else {})
    span = runtime.tracer.start_span(wire.REPORT, attributes=attributes)
    runtime.reporter.attach(session, span)
    span.end()


def describe_reply(
    span: Span, reply: Reply, usage: Usage, cost: float | None, error: BaseException | None
) -> None:
    if not span.is_recording():
        return
    attributes: dict[str, AttributeValue] = {}
    if getattr(span, "name", "") != _SHADOW:
        optional: dict[str, AttributeValue] = {
            "gen_ai.response.id": reply.id,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": reply.finish_reasons,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
        attributes = {name: value for name, value in optional.items() if value}
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    if cost is not None:
        attributes[wire.COST_USD] = cost
    if reply.usage is None:
        attributes[wire.USAGE_ESTIMATED] = True
    span.set_attributes(attributes)
    if error:
        describe_error(span, error)


def describe_error(span: Span, error: BaseException) -> None:
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(StatusCode.ERROR)
