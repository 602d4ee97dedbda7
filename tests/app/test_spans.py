import json

import pytest
from opentelemetry.trace import SpanKind

import loopfuse
from loopfuse_core import host, wire
from loopfuse_core.step import Spend, Step
from tests.support.agents import list_rows, run_agent
from tests.support.model_server import ModelServer, Say, call


def reports(spans):
    sealed = [span.attributes[wire.REPORT] for span in spans if wire.REPORT in span.attributes]
    return [wire.open_report(each, host.load_keys())[0] for each in sealed]


def test_a_model_span_follows_the_conventions(client, model, spans):
    model.script = lambda body: "Mild."
    with loopfuse.session("chat-7"):
        messages = [{"role": "user", "content": "Weather?"}]
        client.chat.completions.create(model="gpt-4o", messages=messages, temperature=0.5)

    [span] = spans("chat")
    attributes = dict(span.attributes)
    assert attributes.pop(wire.REPORT)
    assert (span.name, span.kind) == ("chat gpt-4o", SpanKind.CLIENT)
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "chat-7",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "gpt-4o",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
        "server.address": "127.0.0.1",
        "server.port": model.server_port,
        "loopfuse.session.id": "chat-7",
        "loopfuse.cost.usd": pytest.approx(0.0035),
    }


def test_spans_carry_each_event_once_and_in_order(client, spans):
    run_agent(client, list_rows, max_turns=4)
    carried = reports(spans())
    assert [[type(event) for event in report.events] for report in carried] == [
        [Spend],
        *[[Step, Spend]] * 3,
    ]
    assert [report.seq for report in carried] == [0, 1, 3, 5]
    assert len({report.origin().session for report in carried}) == 1


def test_no_content_is_on_any_span_or_log(client, model, spans, caplog):
    @loopfuse.tool
    def look_up(query):
        raise LookupError("canary in an exception")

    def tool(query):
        try:
            return look_up(query)
        except LookupError as error:
            return f"Error: {error}"

    model.script = lambda body: Say("canary reply", call("look_up", query="canary").calls)
    with pytest.raises(loopfuse.SessionStopped) as stop:
        run_agent(client, tool, [{"role": "user", "content": "canary prompt"}])
    model.script = lambda body: Say("canary from the provider", status=400)
    with pytest.raises(Exception, match="canary"):
        run_agent(client, tool)

    assert spans("execute_tool")
    emitted = [json.dumps([s.to_json() for s in spans()]), repr(reports(spans())), caplog.text]
    assert "canary" not in "".join([*emitted, str(stop.value)])


def test_under_another_instrumentations_span_usage_is_not_stated_twice(
    client, model, spans, provider
):
    model.script = lambda body: "Mild."
    theirs = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 1000}
    with provider.get_tracer("other").start_as_current_span("chat gpt-4o", attributes=theirs):
        client.responses.create(model="gpt-4o", input="Weather?")

    def total(name):
        return sum(span.attributes.get(name, 0) for span in spans())

    assert total("gen_ai.usage.input_tokens") == 1000
    assert total(wire.COST_USD) == pytest.approx(0.0035)
    assert len(reports(spans())) == 1


def test_each_call_is_the_child_of_the_span_around_it(client, provider, spans):
    parents = []
    for _ in range(2):
        with provider.get_tracer("app").start_as_current_span("request") as request:
            run_agent(client, list_rows, max_turns=2)
        parents += [request.get_span_context()] * 2
    run_agent(client, list_rows, max_turns=1)
    assert [span.parent for span in spans("chat")] == [*parents, None]


def test_the_server_is_read_anew_when_a_client_is_pointed_elsewhere(client, model, spans):
    import openai

    messages = [{"role": "user", "content": "Weather?"}]
    with ModelServer() as other, pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai, "api_key", "none")
        for server in (model, other):
            client.base_url = server.url
            patch.setattr(openai, "base_url", server.url + "/")
            for caller in (client, openai):
                caller.chat.completions.create(model="gpt-4o", messages=messages)
    ports = [span.attributes["server.port"] for span in spans("chat")]
    assert ports == [model.server_port] * 2 + [other.server_port] * 2
