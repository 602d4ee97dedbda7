import asyncio
import contextvars
import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import loopfuse
from tests.app.test_sessions import ask, user
from tests.support.agents import PROMPT, outcome, run_agent
from tests.support.model_server import call, history, nudged, tool_results


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds, model):
    model.script = lambda body: call("refund", order="A-1")

    @loopfuse.tool(side_effect=True)
    def refund(order, currency="EUR"):
        refunds.append(loopfuse.idempotency_key())
        return f"Refunded {order}."

    return refund


@pytest.mark.parametrize("way", ["bare", "named", "in a pool"])
def test_a_looping_refund_runs_once(way, refund, refunds, client):
    def in_a_pool(order):
        with ThreadPoolExecutor() as pool:
            return pool.submit(refund, order).result()

    with loopfuse.session("s") if way == "named" else nullcontext():
        assert "reason" in outcome(run_agent, client, in_a_pool if way == "in a pool" else refund)
    assert len(refunds) == 1


def test_the_same_call_however_spelled_is_one_and_another_is_not(refund, refunds, seen):
    with loopfuse.session("s"):
        results = [refund("A-1"), refund(order="A-1", currency="EUR"), refund("a-1")]
    assert results == ["Refunded A-1.", "Refunded A-1.", "Refunded a-1."]
    assert len(set(refunds)) == len(refunds) == 2


def test_other_sessions_and_code_outside_any_run_again(refund, refunds, client, model):
    model.script = lambda body: "Done." if tool_results(body) else call("refund", order="A-1")
    run_agent(client, refund)
    run_agent(client, refund)
    refund("A-1")
    refund("A-1")
    assert len(set(refunds)) == 4


@pytest.mark.parametrize("block", [nullcontext, lambda: loopfuse.session("s")])
def test_a_person_who_asks_again_is_served_again(block, refund, refunds, client, model):
    def script(body):
        return call("refund", order="A-1") if history(body)[-1]["role"] == "user" else "Done."

    model.script, messages = script, []
    for _ in range(2):
        messages.append(user("Refund it."))
        with block():
            run_agent(client, refund, messages)
    assert len(set(refunds)) == 2


def test_a_text_protocol_loop_runs_it_once_too(refund, refunds, client, model):
    model.script, messages = lambda body: "Action: refund[A-1]", [user(PROMPT)]
    for _ in range(5):
        messages += [ask(client, messages), user(refund("A-1"))]
    assert len(refunds) == 1


def test_a_call_that_raised_is_tried_again_under_the_same_key(seen):
    keys = []

    @loopfuse.tool(side_effect=True)
    def charge():
        keys.append(loopfuse.idempotency_key())
        if len(keys) == 1:
            raise TimeoutError
        return "Charged."

    with loopfuse.session("s"):
        with pytest.raises(TimeoutError):
            charge()
        assert [charge(), charge()] == ["Charged."] * 2
    assert keys == [keys[0]] * 2


def test_identical_calls_at_once_run_once(seen):
    runs, everyone = [], threading.Barrier(8)

    @loopfuse.tool(side_effect=True)
    def send():
        runs.append("thread")
        return "Sent."

    @loopfuse.tool(side_effect=True)
    async def send_async():
        runs.append("task")
        await asyncio.sleep(0.01)
        return "Sent."

    async def in_tasks():
        return await asyncio.gather(*(send_async() for _ in range(8)))

    def in_thread(context):
        everyone.wait()
        return context.run(send)

    with loopfuse.session("s"), ThreadPoolExecutor(8) as pool:
        contexts = [contextvars.copy_context() for _ in range(8)]
        assert [*pool.map(in_thread, contexts), *asyncio.run(in_tasks())] == ["Sent."] * 16
    assert runs == ["thread", "task"]


@pytest.mark.parametrize(("answer", "runs"), [(True, True), (False, False), ("no", False)])
def test_a_risky_call_waits_for_a_yes(answer, runs, seen):
    asked = []

    async def approve(pending):
        asked.append((pending.tool, pending.arguments, pending.session_id))
        return answer

    @loopfuse.tool(approve=approve)
    async def drop(table):
        return "Dropped."

    with loopfuse.session("s"):
        result = asyncio.run(drop("orders"))
    assert asked == [("drop", {"table": "orders"}, "s")]
    assert result == "Dropped." if runs else json.loads(result)["reason"] == "not_approved"


def test_a_stopped_sessions_tool_is_answered_and_not_run(client):
    tool = loopfuse.tool(lambda: pytest.fail("it ran"), name="wipe")
    with loopfuse.session("s"):
        outcome(run_agent, client, lambda order: "Error: no")
        assert json.loads(tool())["reason"] == "stopped"


def test_an_exception_is_known_whatever_text_the_app_makes_of_it(client, model, spans):
    @loopfuse.tool
    def fetch_order(order):
        raise ConnectionError

    def flatten(order):
        try:
            return fetch_order(order)
        except ConnectionError:
            return "hmm"

    outcome(run_agent, client, flatten)
    note = next(history(body)[-1]["content"] for body in model.requests if nudged(body))
    assert "temporary" in note
    span = spans("execute_tool")[0]
    assert (span.name, span.attributes["error.type"]) == (
        "execute_tool fetch_order",
        "ConnectionError",
    )
    assert (
        span.attributes["loopfuse.session.id"] == spans("chat")[0].attributes["loopfuse.session.id"]
    )


def test_a_wrong_call_raises_the_functions_own_error(refund, seen):
    with pytest.raises(TypeError, match=r"refund\(\) missing 1 required"):
        refund()


def test_an_agent_that_delegates_to_itself_for_ever_is_stopped(client, model):
    model.script = lambda body: call("delegate")

    @loopfuse.tool
    def delegate():
        return run_agent(client, delegate)

    with loopfuse.session("s"), pytest.raises(loopfuse.SessionStopped, match="budget"):
        delegate()
    assert len(model.requests) < 40


def test_objects_that_print_alike_are_not_the_same_argument(seen):
    class Account:
        def __init__(self, name):
            self.name = name

        def __repr__(self):
            return "Account(hidden)"

        @loopfuse.tool(side_effect=True)
        def charge(self, amount):
            return self.name

    with loopfuse.session("s"):
        assert [Account(name).charge(5) for name in "ABCDE"] == list("ABCDE")


def test_an_async_tool_behind_a_plain_decorator_runs_once(seen):
    runs = []

    async def send():
        runs.append(1)
        return "Sent."

    tool = loopfuse.tool(side_effect=True)(functools.wraps(send)(lambda: send()))
    with loopfuse.session("s"):
        assert [asyncio.run(tool()), asyncio.run(tool())] == ["Sent."] * 2
    assert runs == [1]


def test_a_generator_cannot_have_a_side_effect_run_once():
    with pytest.raises(TypeError, match="not a generator"):
        loopfuse.tool(side_effect=True)(lambda: (yield))
