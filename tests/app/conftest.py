"""The instrumentation in this process, with spans kept in memory and no processor."""

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopfuse import faults, ladder, testing
from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def our_faults(monkeypatch):
    """A fault that production would contain and log fails the test."""
    found = []
    monkeypatch.setattr(faults, "report", lambda place, error: found.append(error))
    monkeypatch.setattr(faults, "_said", set())
    monkeypatch.setattr(ladder, "_LONGEST_DELAY_S", 0.1)
    yield found
    if found:
        raise found[0]


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def policy():
    """Override or parametrise this to run under another policy."""
    return {}


@pytest.fixture
def seen(provider, policy):
    """Instruments the process, and collects the verdicts."""
    with testing.watching(policy, tracer_provider=provider) as seen:
        yield seen


@pytest.fixture
def spans(seen, exporter):
    """A function that gives the finished spans, or those of one `gen_ai.operation.name`."""

    def finished(operation=None):
        return [
            span
            for span in exporter.get_finished_spans()
            if operation in (None, span.attributes.get("gen_ai.operation.name"))
        ]

    return finished


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def client(model, seen):
    openai = pytest.importorskip("openai")
    with openai.OpenAI(api_key="none", base_url=model.url, max_retries=0) as client:
        yield client
