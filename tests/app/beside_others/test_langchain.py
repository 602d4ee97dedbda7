"""With OpenTelemetry's own LangChain instrumentation in the same process."""

from contextlib import ExitStack, contextmanager

import pytest

from loopfuse import SessionStopped, testing
from tests.app.langchain.parts import ASK, agent, attribute, chat_openai, drain, fetch_order

official = pytest.importorskip("opentelemetry.instrumentation.genai.langchain")


@contextmanager
def theirs(tracer_provider):
    official.LangChainInstrumentor().instrument(tracer_provider=tracer_provider)
    try:
        yield
    finally:
        official.LangChainInstrumentor().uninstrument()


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("order", [(theirs, testing.watching), (testing.watching, theirs)])
def test_each_call_is_counted_once(order, way, model, provider, exporter):
    with ExitStack() as stack:
        for instrumented in order:
            stack.enter_context(instrumented(tracer_provider=provider))
        drain(getattr(chat_openai(model.url), way)("Weather?"))
        graph = agent(chat_openai(model.url), [fetch_order])
        with pytest.raises(SessionStopped):
            drain(getattr(graph, way)(ASK, stream_mode="messages"))
    spans = exporter.get_finished_spans()
    for name in ("gen_ai.usage.input_tokens", "loopfuse.cost.usd"):
        assert len(list(filter(None, attribute(spans, name)))) == len(model.requests)
