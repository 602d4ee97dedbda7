"""A stop lasts until a person speaks again, and an app's own retries are not a person."""

import time
from contextlib import nullcontext

import pytest
from opentelemetry.trace import SpanKind

import loopfuse
from loopfuse import gate
from loopfuse.sessions import runs
from tests.app.test_sessions import OBSERVATION, THOUGHT, ask, user
from tests.support.agents import PROMPT, fetch_order, list_rows, outcome, run_agent
from tests.support.model_server import by_tools


def stopped_history(client):
    messages = [user(PROMPT)]
    with pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order, messages)
    return messages


@pytest.fixture
def sleeps(monkeypatch):
    slept = []
    monkeypatch.setattr(gate, "time", type("", (), {"time": time.time, "sleep": slept.append}))
    return slept


def test_an_app_that_swallows_the_stop_is_refused_and_slowed(client, model, sleeps):
    messages = stopped_history(client)
    paid = len(model.requests)
    assert all("reason" in outcome(run_agent, client, fetch_order, messages) for _ in range(50))
    assert len(model.requests) == paid
    assert len(sleeps) >= 45
    assert sleeps == sorted(sleeps)


@pytest.mark.parametrize(
    "block",
    [lambda attempt: nullcontext(), lambda attempt: loopfuse.session("job"), loopfuse.session],
    ids=["unnamed", "one name", "a new name each time"],
)
def test_an_app_that_starts_the_same_loop_afresh_is_slowed(block, client, sleeps):
    for attempt in range(7):
        with block(attempt):
            stopped_history(client)
    assert sleeps == [2, 4, 8]


def test_entering_the_session_again_with_the_same_history_is_not_a_person(client):
    with loopfuse.session("chat"):
        messages = stopped_history(client)
    with loopfuse.session("chat"), pytest.raises(loopfuse.SessionStopped):
        ask(client, messages)


@pytest.mark.parametrize("way_in", ["session", "server span"])
def test_a_person_gets_a_whole_new_run(way_in, client, model, provider):
    def enter():
        if way_in == "session":
            return loopfuse.session("chat")
        return provider.get_tracer("web").start_as_current_span("POST", kind=SpanKind.SERVER)

    with enter():
        messages = stopped_history(client)
    first_run = len(model.requests)
    with enter(), pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order, [*messages, user("Try again.")])
    assert len(model.requests) == 2 * first_run


def test_a_named_session_may_begin_again_with_the_same_words(client):
    with loopfuse.session("nightly"):
        stopped_history(client)
    with loopfuse.session("nightly"):
        assert run_agent(client, list_rows) == "That is every page."


def test_a_guessed_person_may_go_on_but_the_loop_is_remembered(client, model):
    messages = stopped_history(client)
    assert run_agent(client, fetch_order, [*messages, user("Never mind.")]) == "All right."

    messages = stopped_history(client)
    before = len(model.requests)
    with pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order, [*messages, user("Try again.")])
    assert len(model.requests) - before <= 2


def test_new_observations_do_not_lift_a_stop_but_a_pause_does(client, model, monkeypatch, sleeps):
    model.script = lambda body: THOUGHT
    messages = [user(PROMPT)]
    for attempt in range(40):
        try:
            messages += [ask(client, messages), user(OBSERVATION)]
        except loopfuse.SessionStopped:
            messages.append(user(f"Attempt {attempt} failed. Go on."))
    assert len(model.requests) <= 10

    monkeypatch.setattr(runs, "PAUSE_S", -1)
    model.script = by_tools
    assert ask(client, [*messages, user("Never mind.")]).content == "All right."


@pytest.mark.parametrize("policy", [{"budget": {"cost_usd": 0.01}}])
def test_budgets_are_per_run(client, model):
    model.script = lambda body: f"Answer {len(model.requests)}."
    messages = []
    for number in range(10):
        with loopfuse.session("chat"):
            messages.append(user(f"Question {number}?"))
            messages.append(ask(client, messages))
    assert len(model.requests) == 10


def test_a_person_may_send_the_same_message_again(client, model):
    saved = [user("Hello."), {"role": "assistant", "content": "Hello!"}, user(PROMPT)]
    with loopfuse.session("chat"), pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order, saved.copy())
    with loopfuse.session("chat"):
        assert run_agent(client, list_rows, saved.copy()) == "That is every page."


def test_the_search_before_a_persons_message_is_not_refused(client):
    search = loopfuse.tool(lambda: "Found.", name="search")

    def embed():
        return client.embeddings.create(model="text-embedding-3-small", input="Never mind.")

    with loopfuse.session("chat"):
        messages = stopped_history(client)
        assert "reason" in outcome(embed)
    with loopfuse.session("chat"):
        assert embed().data
        assert search() == "Found."
        assert "loopfuse.blocked" in loopfuse.tool(fetch_order)("A-1")
        assert ask(client, [*messages, user("Never mind.")]).content == "All right."


@pytest.mark.parametrize("policy", [{"budget": {"session_cost_usd_per_day": 0.01}}])
def test_no_new_run_buys_a_call_past_the_daily_cap(client, model):
    model.script = lambda body: "Hello."
    for number in range(10):
        with loopfuse.session("chat"):
            last = outcome(ask, client, [user(f"Question {number}?")])
    assert (last["reason"], len(model.requests)) == ("budget", 3)
