"""The endpoint, called as the processor calls it, over real HTTP."""

import json
import threading
import time
from http.client import HTTPConnection

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import loopfuse
from loopfuse import process, scope
from loopfuse.kill_switch import endpoint, orders
from loopfuse.sessions import state
from loopfuse_core import host, wire
from loopfuse_core.keys import Key
from loopfuse_core.verdict import Action, Evidence, Verdict
from tests.app.test_sessions import ask, user
from tests.app.test_spans import reports
from tests.support.agents import fetch_order, list_rows, outcome, run_agent
from tests.support.apps import unused_address
from tests.support.model_server import Say

HTTP = httpx.Client(trust_env=False)


@pytest.fixture
def metrics():
    return InMemoryMetricReader()


@pytest.fixture
def seen(provider, metrics, monkeypatch):
    """In place of the offline fixture: a process with an open kill switch."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{unused_address()}")
    instrumentor = loopfuse.LoopfuseInstrumentor()
    meters = MeterProvider([metrics], shutdown_on_exit=False)
    instrumentor.instrument(tracer_provider=provider, meter_provider=meters)
    yield
    instrumentor.uninstrument()


@pytest.fixture
def chat(client, model):
    """A function that takes a turn in the session "chat", as a person or as its agent."""
    model.script = lambda body: f"Answer {len(model.requests)}."
    block = loopfuse.session("chat")

    def take_turn(person=False):
        with block:
            block._entry.used = not person
            return outcome(lambda: ask(client, [user(f"Question {len(model.requests)}?")]).content)

    take_turn(person=True)
    return take_turn


@pytest.fixture
def latest(chat, spans):
    return lambda: reports(spans())[-1]


def stop_for(report, rule="retry", generation=1):
    verdict = Verdict(time.time(), Action.STOP, rule, 1, Evidence("It went round."))
    origin = report.origin()
    return wire.Stop(origin.scope, origin.session, generation, origin.writer, report.run, verdict)


def seal(order, endpoint, key=None, age_s=0):
    key = key or host.load_keys().current
    return wire.seal_order(order, key, target=endpoint, now=time.time() - age_s)


def post(endpoint, body, signature):
    url = f"http://{endpoint.partition('/')[0]}{wire.ORDERS_PATH}"
    return HTTP.post(url, content=body, headers={wire.SIGNATURE_HEADER: signature})


def send(order, report, **options):
    endpoint = report.origin().endpoint
    return post(endpoint, *seal(order, endpoint, **options))


def refusals(metrics):
    [metric] = metrics.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return {point.attributes["loopfuse.cause"]: point.value for point in metric.data.data_points}


@pytest.mark.parametrize("age_s", [0, 60, -60], ids=["now", "clock behind", "clock ahead"])
def test_a_signed_stop_ends_the_session(age_s, chat, latest):
    assert send(stop_for(latest()), latest(), age_s=age_s).status_code == 200
    assert chat() == {"reason": "retry", "decided_by": "processor", "session": "chat"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda order, to: (seal(order, to)[0], ""), "unsigned"),
        (
            lambda o, to: (seal(o, to)[0].replace(b"retry", b"cycle"), seal(o, to)[1]),
            "bad_signature",
        ),
        (lambda order, to: seal(order, to + "0"), "bad_signature"),
        (lambda order, to: seal(order, to, key=Key.derive("another secret")), "unknown_key"),
        (lambda order, to: seal(order, to, age_s=wire.ORDER_LIFETIME_S + 5), "expired"),
    ],
    ids=["unsigned", "altered", "for another process", "another secret", "old"],
)
def test_an_untrusted_callback_is_refused_and_counted(spoil, cause, chat, latest, metrics):
    answer = post(
        latest().origin().endpoint, *spoil(stop_for(latest()), latest().origin().endpoint)
    )
    assert (answer.status_code, answer.text) == (401, cause)
    assert "answer" in chat()
    assert refusals(metrics) == {cause: 1}


def test_a_replayed_callback_is_refused_and_counted(latest, metrics):
    sealed = seal(stop_for(latest()), latest().origin().endpoint)
    assert [post(latest().origin().endpoint, *sealed).status_code for _ in range(2)] == [200, 409]
    assert refusals(metrics) == {"replayed": 1}


def test_an_oversized_body_is_refused_unread(latest):
    host_name, port = latest().origin().endpoint.partition("/")[0].split(":")
    connection = HTTPConnection(host_name, int(port))
    connection.request("POST", wire.ORDERS_PATH, headers={"Content-Length": str(2**30)})
    assert connection.getresponse().status == 413


def test_hooks_hear_once_of_a_stop_that_a_tool_met_first(chat, latest, request):
    heard = []
    request.addfinalizer(loopfuse.on_verdict(heard.append))
    send(stop_for(latest()), latest())
    with loopfuse.session("chat"):
        scope.entry.get().used = True
        assert "stopped" in loopfuse.tool(fetch_order)("A-1")
    assert ["reason" in chat(), "reason" in chat()] == [True, True]
    assert [(notice.action, notice.decided_by) for notice in heard] == [("stop", "processor")]


def test_a_late_stop_does_not_end_the_next_run(chat, latest):
    late = stop_for(latest())
    chat(person=True)
    assert send(late, latest()).status_code == 200
    assert "answer" in chat()


def test_an_operators_stop_outlasts_a_person_and_a_flood(chat, latest, monkeypatch):
    send(stop_for(latest(), "operator"), latest())
    runtime = process.runtime()
    for number in range(state.MAX_NAMED_SESSIONS + 1):
        runtime.sessions.named("shop", str(number))
    assert chat(person=True)["decided_by"] == "operator"
    send(wire.Resume("shop", "chat", 2), latest())
    assert "answer" in chat()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 6), min_size=1))
def test_orders_in_any_order_leave_the_newest_in_force(latest, generations):
    runtime = process.runtime()
    origin = wire.Origin("shop", str(runtime.random.random()), "", "", "", 0)
    report = wire.Report(origin.pack(), 0, 0, 0, ())
    for generation in generations:
        resume = wire.Resume(origin.scope, origin.session, generation)
        orders.obey(runtime, stop_for(report, "operator", generation) if generation % 2 else resume)
    assert bool(runtime.sessions.get("shop", origin.session).stop) == bool(max(generations) % 2)


def test_a_stop_closes_an_open_stream(client, model, latest):
    model.script = lambda body: Say(" ".join(map(str, range(20_000))), piece=50)
    with loopfuse.session("chat"):
        stream = client.chat.completions.create(model="gpt-4o", messages=[user("Go")], stream=True)
        next(stream)
        send(stop_for(latest(), "operator"), latest())
        with pytest.raises(loopfuse.SessionStopped):
            list(stream)
    assert stream.response.is_closed


def test_after_a_hello_a_silent_processor_costs_two_turns(client, model, latest):
    model.script = lambda body: Say(calls=[("fetch_order", {"order": "A-1"})])

    def turns_to_stop():
        before = len(model.requests)
        assert outcome(run_agent, client, fetch_order)["decided_by"] == "embedded"
        return len(model.requests) - before

    alone = turns_to_stop()
    greeting = send(wire.Hello({}), latest()).json()
    assert "openai" in greeting["patched"]
    assert turns_to_stop() == alone + 2


def test_a_hello_brings_the_policy_and_its_budgets_are_not_held_back(client, model, latest):
    send(wire.Hello({"budget": {"tokens": 3000}}), latest())
    model.requests, model.script = (
        [],
        lambda body: Say(calls=[("f", {"page": len(model.requests)})]),
    )
    assert outcome(run_agent, client, list_rows)["reason"] == "budget"
    assert len(model.requests) == 3


def test_an_open_breaker_answers_for_its_tool_until_it_closes(latest):
    search = loopfuse.tool(lambda: "Found.", name="search")
    send(wire.Breaker("search", 1, 60), latest())
    assert json.loads(search())["reason"] == "circuit_open"
    send(wire.Breaker("search", 2, 0), latest())
    send(wire.Breaker("search", 1, 60), latest())
    assert search() == "Found."


@pytest.mark.parametrize(
    ("setting", "cause"), [("0.0.0.0", "needs LOOPFUSE_SECRET"), ("my-host:80", "IPv4 or IPv6")]
)
def test_a_bad_bind_address_is_refused_with_its_cause(setting, cause, seen, monkeypatch, caplog):
    monkeypatch.delenv("LOOPFUSE_SECRET")
    monkeypatch.setenv("LOOPFUSE_KILL_SWITCH", setting)
    assert endpoint.open_for(process.runtime()) is None
    assert cause in caplog.text


def test_uninstrument_leaves_no_thread_or_socket(latest):
    endpoint = latest().origin().endpoint
    process.configure(process.Setup())
    for thread in threading.enumerate():
        if thread.name.startswith("loopfuse"):
            thread.join(10)
            assert not thread.is_alive()
    with pytest.raises(httpx.ConnectError):
        post(endpoint, b"", "")
