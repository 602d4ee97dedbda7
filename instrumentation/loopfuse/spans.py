"""Our spans, by the GenAI conventions. No prompt, argument, result or exception text is on any."""

from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.util.types import AttributeValue

from loopfuse.faults import contained
from loopfuse.request import Reply
from loopfuse.runtime import Runtime
from loopfuse.sessions.placing import Placed
from loopfuse.sessions.state import Session
from loopfuse_core import wire
from loopfuse_core.pricing import Usage

OPERATION = "gen_ai.operation.name"
AGENT_NAME = "gen_ai.agent.name"

_CLIENT = SpanKind.CLIENT
_SHADOW = "loopfuse.call"
"""Our span's name under another instrumentation's, which has the GenAI attributes already."""


def identify(session: Session | None) -> dict[str, AttributeValue]:
    if session is None:
        return {}
    if session.named:
        return {wire.SESSION_ID: session.id, "gen_ai.conversation.id": session.id}
    return {wire.SESSION_ID: session.id}


@contained
def start_model_span(runtime: Runtime, placed: Placed) -> Span:
    request, turn, around = placed.request, placed.turn, placed.around
    if around.anothers_span and _is_for(around.anothers_span, request.operation):
        return runtime.tracer.start_span(_SHADOW, attributes={wire.SESSION_ID: turn.session.id})
    name = request.operation
    attributes = {
        OPERATION: name,
        "gen_ai.provider.name": request.provider,
        **request.attributes,
        **identify(turn.session),
    }
    if request.model:
        attributes["gen_ai.request.model"], name = request.model, f"{name} {request.model}"
    if turn.agent:
        attributes[AGENT_NAME] = turn.agent
    return runtime.tracer.start_span(name, around.context, _CLIENT, attributes)


def _is_for(span: Span, operation: str) -> bool:
    return (getattr(span, "attributes", None) or {}).get(OPERATION) == operation


def report_alone(runtime: Runtime, session: Session, cost: float | None = None) -> None:
    """A short span for events that no other is left to carry."""
    attributes = identify(session) | ({wire.COST_USD: cost} if cost else {})
    span = runtime.tracer.start_span(wire.REPORT, attributes=attributes)
    runtime.reporter.attach(session, span)
    span.end()


def describe_reply(span: Span, report: str, reply: Reply, usage: Usage, cost: float | None) -> None:
    """In one call, and with the Report first, since a limit on attributes drops the last."""
    attributes: dict[str, AttributeValue] = {wire.REPORT: report} if report else {}
    if getattr(span, "name", "") != _SHADOW:
        _add_response(attributes, reply, usage)
    if cost is not None:
        attributes[wire.COST_USD] = cost
    if reply.usage is None:
        attributes[wire.USAGE_ESTIMATED] = True
    span.set_attributes(attributes)


def _add_response(attributes: dict[str, AttributeValue], reply: Reply, usage: Usage) -> None:
    if reply.id:
        attributes["gen_ai.response.id"] = reply.id
    if reply.model:
        attributes["gen_ai.response.model"] = reply.model
    if reply.finish_reasons:
        attributes["gen_ai.response.finish_reasons"] = reply.finish_reasons
    attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
    attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    if usage.cache_read_tokens:
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens


def describe_error(span: Span, error: BaseException) -> None:
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(StatusCode.ERROR)
