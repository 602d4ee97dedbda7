"""A session that crosses services. Here one process plays both."""

import contextvars
from contextlib import contextmanager

import pytest
from opentelemetry import context, propagate

import loopfuse
from loopfuse import process
from tests.app.test_sessions import ask, session_ids, user
from tests.support.agents import run_agent
from tests.support.model_server import call, tool_results


def outbound():
    headers = {}
    propagate.inject(headers)
    return headers


@contextmanager
def inbound(headers):
    token = context.attach(propagate.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


def serve(client, headers, task):
    """One request in a fresh context, as a server would take it. Returns the headers to pass on."""

    def handle():
        with inbound(headers):
            ask(client, [user(task)])
            return outbound()

    return contextvars.Context().run(handle)


@pytest.fixture
def headers(seen, model):
    model.script = lambda body: "Not mine. Ask the other team."
    with loopfuse.session("ticket-4711"):
        return outbound()


def test_the_entry_is_opaque_and_joins_the_session(headers, client, spans):
    assert "4711" not in headers["baggage"]
    serve(client, headers, "Refund this.")
    assert session_ids(spans) == {"ticket-4711"}


@pytest.mark.parametrize(
    "forge",
    [
        lambda entry: "loopfuse=ticket-4711",
        lambda entry: entry[:30] + entry[30:40][::-1] + entry[40:],
        lambda entry: "loopfuse=%ff%00",
    ],
)
def test_a_forged_entry_does_nothing_and_is_counted(forge, headers, client, spans, monkeypatch):
    counted = []
    monkeypatch.setattr(process.runtime(), "count_refusal", lambda *labels: counted.append(labels))
    serve(client, {"baggage": forge(headers["baggage"])}, "Refund this.")
    assert "ticket-4711" not in session_ids(spans)
    assert counted == [("baggage", "bad_signature")]


def test_a_task_passed_back_and_forth_is_stopped(headers, client, model):
    with pytest.raises(loopfuse.SessionStopped) as stop:
        for _ in range(20):
            headers = serve(client, headers, "Please refund order A-1.")
    assert stop.value.session_id == "ticket-4711"
    assert len(model.requests) <= 12


def test_the_same_task_fanned_out_is_not(headers, client, seen):
    for _ in range(60):
        serve(client, headers, "Please refund order A-1.")
    seen.assert_no_loop()


def test_a_new_run_upstream_lifts_a_stop_downstream(headers, client):
    with pytest.raises(loopfuse.SessionStopped):
        for _ in range(20):
            headers = serve(client, headers, "Please refund order A-1.")
    with loopfuse.session("ticket-4711"):
        ask(client, [user("Then cancel it.")])
        assert serve(client, outbound(), "Please cancel order A-1.")


def test_an_unnamed_session_follows_its_tool_call_within_one_trace(client, model, provider, spans):
    first = call("ask_billing")
    model.script = lambda body: first if body.get("tools") and not tool_results(body) else "Done."
    with provider.get_tracer("app").start_as_current_span("job"):
        run_agent(client, lambda: str(serve(client, outbound(), "Refund this.")))
        assert "baggage" not in outbound()
    assert len(spans("chat")) == 3
    assert len(session_ids(spans)) == 1


def test_the_models_provider_is_sent_no_entry(headers, model):
    openai = pytest.importorskip("openai")
    hooks = {"request": [lambda request: request.headers.update(outbound())]}
    http = openai.DefaultHttpxClient(event_hooks=hooks)
    serve(openai.OpenAI(api_key="none", base_url=model.url, http_client=http), headers, "Hello")
    assert "traceparent" in model.headers[0]
    assert "baggage" not in model.headers[0]
