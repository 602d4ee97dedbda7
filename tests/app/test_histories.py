"""The many ways in which apps keep, and fail to keep, a history."""

import asyncio
import concurrent.futures
import contextvars
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import loopfuse
from loopfuse.sessions import streaks
from tests.app.test_sessions import OBSERVATION, THOUGHT, answered, ask, session_ids, user
from tests.support.agents import PROMPT, fetch_order, list_rows, outcome, run_agent
from tests.support.model_server import Say, call

openai = pytest.importorskip("openai")

FETCH = ("fetch_order", {"order": "A-1"})


def converse(client, store, show=lambda history: history, turns=30):
    """`store` gives the messages to keep for a reply, and `show` what is sent of them."""
    history = [user(PROMPT)]
    for turn in range(turns):
        history += store(ask(client, show(history)), turn)


def assistant(text=None, calls=()):
    return {"role": "assistant", "content": text, "tool_calls": list(calls) or None}


def result(tool_call, content):
    return {"role": "tool", "tool_call_id": tool_call.id, "content": content}


def as_is(reply, turn):
    return [reply, answered(reply)]


def own_ids(reply, turn):
    renamed = reply.tool_calls[0].model_copy(update={"id": f"mine_{turn}"})
    return [assistant(calls=[renamed]), result(renamed, fetch_order(""))]


def first_call_only(reply, turn):
    return [assistant(calls=reply.tool_calls[:1]), answered(reply)]


def flattened(reply, turn):
    return [assistant(f"I called {reply.tool_calls[0].function.name}."), user(OBSERVATION)]


@pytest.mark.parametrize(
    ("say", "store", "show"),
    [
        (Say(calls=[FETCH]), own_ids, list),
        (Say(calls=[FETCH, ("list_rows", {"page": 1})]), first_call_only, list),
        (Say(calls=[FETCH]), flattened, list),
        (Say(calls=[FETCH]), lambda reply, turn: [user(OBSERVATION)], list),
        (Say(calls=[FETCH]), as_is, lambda history: [*history, assistant("Let me think:")]),
        (Say(calls=[FETCH]), as_is, lambda h: [*h, user(f"This is step {len(h) // 2} of 100.")]),
        (
            Say('{"action":"fetch_order"}'),
            lambda reply, _: [assistant(json.dumps(json.loads(reply.content))), user(OBSERVATION)],
            list,
        ),
        (Say(THOUGHT), lambda reply, _: [user(f"clerk: {reply.content}")], list),
        (
            call("status"),
            lambda reply, _: [reply, result(reply.tool_calls[0], "running")],
            lambda h: [
                {"role": "system", "content": f"It is 10:{len(h)}, request r{len(h)}f."},
                *h,
            ],
        ),
    ],
    ids=[
        "own call ids",
        "first call only",
        "calls as text",
        "results only",
        "prefill",
        "step counter",
        "rewritten JSON",
        "group chat",
        "clock in the system prompt",
    ],
)
def test_a_loop_is_stopped(say, store, show, client, model):
    model.script = lambda body: say
    with pytest.raises(loopfuse.SessionStopped):
        converse(client, store, show)
    assert len(model.requests) <= 14


def test_agents_with_a_system_prompt_each_who_only_agree_are_stopped(client, model):
    model.script = lambda body: f"I agree, please go ahead, says {body['messages'][0]['content']}."

    def with_speaker(history):
        return [{"role": "system", "content": "ABC"[len(history) % 3]}, *history]

    with pytest.raises(loopfuse.SessionStopped):
        converse(client, lambda reply, _: [user(reply.content)], with_speaker)


def test_a_scratchpad_is_followed_across_tasks(model, seen):
    model.script = lambda body: THOUGHT

    async def agent():
        client, prompt = openai.AsyncOpenAI(api_key="none", base_url=model.url), PROMPT
        for _ in range(12):
            asking = client.chat.completions.create(model="gpt-4o", messages=[user(prompt)])
            reply = await asyncio.create_task(asking)
            prompt += f"\n{reply.choices[0].message.content}\n{OBSERVATION}"

    with pytest.raises(loopfuse.SessionStopped):
        asyncio.run(agent())


def test_parallel_calls_stored_one_by_one_are_one_step(client, model, seen):
    model.script = lambda body: Say(calls=[("rows", {"page": len(model.requests)}), ("ping", {})])

    def in_pairs(reply, turn):
        results = zip(reply.tool_calls, [list_rows(turn), "alive"], strict=True)
        return [m for each, text in results for m in (assistant(calls=[each]), result(each, text))]

    converse(client, in_pairs)
    seen.assert_no_loop()


@pytest.mark.parametrize(
    "store",
    [
        lambda reply, turn: [reply, {"role": "system", "content": list_rows(turn)}],
        lambda reply, turn: [reply, assistant(list_rows(turn))],
        lambda reply, turn: [assistant(f"{reply.content}\nObservation: {list_rows(turn)}")],
    ],
    ids=["as a system message", "as the assistant's", "inside the reply"],
)
def test_a_new_observation_is_progress_wherever_it_is_put(store, client, model, seen):
    model.script = lambda body: "Thought: read on.\nAction: next_page[]"
    converse(client, store)
    seen.assert_no_loop()


def test_the_world_may_be_shown_in_the_system_prompt(client, model, seen):
    def screen(history):
        heading = "".join(chr(ord("a") + int(digit)) for digit in str(len(history)))
        return [{"role": "system", "content": f"The screen shows chapter {heading}."}, *history]

    model.script = lambda body: call("scroll_down")
    converse(client, lambda reply, _: [reply, result(reply.tool_calls[0], "ok")], screen)
    assert not seen.stops


def test_old_results_may_be_masked_where_calls_have_no_ids(client, model, seen):
    def page(reply, turn):
        nameless = reply.tool_calls[0].model_copy(update={"id": ""})
        return [assistant(calls=[nameless]), result(nameless, list_rows(turn))]

    def masked(history):
        old = [m | {"content": "[elided]"} if m["role"] == "tool" else m for m in history[:-1]]
        return old + history[-1:]

    model.script = lambda body: call("list_rows", page=len(model.requests))
    with loopfuse.session("s"):
        converse(client, page, masked)
    seen.assert_no_loop()


@pytest.mark.parametrize("order", ["A-1", "Z-9"])
def test_a_call_id_that_everyone_gets_does_not_pass_a_stop_on(order, client, model):
    model.script = lambda body: Say(calls=[FETCH], call_id="call_0")
    assert "reason" in contextvars.Context().run(outcome, run_agent, client, fetch_order)

    function = {"name": "fetch_order", "arguments": json.dumps({"order": order})}
    theirs = [user("I am someone else."), assistant(calls=[{"id": "call_0", "function": function}])]
    assert ask(client, [*theirs, {"role": "tool", "tool_call_id": "call_0", "content": "Sent."}])


def test_reported_progress_breaks_a_streak(client, model, seen):
    model.script = lambda body: "Next."
    with loopfuse.session("s"):
        for done in range(streaks.LIMIT + 2):
            loopfuse.progress(done)
            ask(client, [user("Go on.")])
    seen.assert_no_loop()


def test_a_session_block_reaches_into_a_thread_pool(client, model, spans):
    model.script = lambda body: "Done."
    with ThreadPoolExecutor(1) as pool:
        with loopfuse.session("batch") as session:
            list(pool.map(lambda number: ask(client, [user(f"Item {number}")]), range(3)))
        pool.submit(ask, client, [user("Later work.")]).result()
    assert session.turns == 3
    assert len(session_ids(spans)) == 2


@pytest.mark.parametrize("kind", ["ThreadPoolExecutor", "InterpreterPoolExecutor"])
def test_a_job_in_a_session_block_runs_in_any_kind_of_pool(kind, seen):
    with loopfuse.session("batch"), getattr(concurrent.futures, kind)(1) as pool:
        loopfuse.progress(1)
        assert pool.submit(int, "ff", base=16).result() == 255


def test_blocks_that_end_out_of_order_leave_nothing_behind(client, model, spans):
    def inside(name):
        with loopfuse.session(name):
            yield

    model.script, blocks = lambda body: "Done.", [inside("first"), inside("second")]
    for _ in range(2):
        for block in blocks:
            next(block, None)
    ask(client, [user("Outside.")])
    assert session_ids(spans).isdisjoint({"first", "second"})
