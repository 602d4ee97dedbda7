"""With OpenTelemetry's own OpenAI instrumentation in the same process.

It would load into every other test's app, so it is installed only by .ci/other-environments.
"""

import pytest

import loopfuse
from loopfuse_core import wire
from tests.app import paths
from tests.support.agents import fetch_order, run_agent
from tests.support.model_server import Say

official = pytest.importorskip("opentelemetry.instrumentation.genai.openai")


@pytest.fixture(autouse=True)
def theirs(provider):
    official.OpenAIInstrumentor().instrument(tracer_provider=provider)
    yield
    official.OpenAIInstrumentor().uninstrument()


def stated(spans, name):
    return [span.attributes[name] for span in spans() if name in span.attributes]


@pytest.mark.parametrize(
    "name",
    ["chat", "chat raw", "responses", "responses stream", "embeddings", "async chat"],
)
def test_usage_and_cost_are_each_stated_once(name, model, spans):
    model.script = lambda body: Say(paths.ANSWER)
    paths.take(name, model.url)
    assert len(stated(spans, "gen_ai.usage.input_tokens")) == 1
    assert len(stated(spans, wire.COST_USD)) == 1


def test_a_loop_is_still_stopped(client, model, spans):
    with pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order)
    assert stated(spans, wire.COST_USD) == pytest.approx([0.0035] * len(model.requests))
