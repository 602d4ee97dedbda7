"""Which calls belong together, with no help from the app."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import loopfuse
from loopfuse.sessions import streaks
from loopfuse_core import wire
from tests.support.agents import PROMPT, fetch_order, list_rows, offer, outcome, run_agent
from tests.support.model_server import Say, by_tools, call, history, tool_results

openai = pytest.importorskip("openai")

THOUGHT = "Thought: I should look the order up.\nAction: fetch_order[A-1]"
OBSERVATION = "Observation: Error: internal server error"
named_or_not = pytest.mark.parametrize(
    "block", [nullcontext, lambda: loopfuse.session("job")], ids=["unnamed", "named"]
)


def user(text):
    return {"role": "user", "content": text}


def ask(client, messages, **options):
    reply = client.chat.completions.create(model="gpt-4o", messages=messages, **options)
    return reply.choices[0].message


def session_ids(spans):
    return {span.attributes[wire.SESSION_ID] for span in spans("chat")}


def answered(message):
    return {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": fetch_order("")}


def plain(client):
    run_agent(client, fetch_order)


def sliding_window(client):
    run_agent(client, fetch_order, window=10)


def summarised(client):
    last = []
    for turn in range(60):
        message = ask(client, [user(f"Summary of {turn} turns so far."), *last])
        last = [message, answered(message)]


def streamed(client, leave_at_finish=False):
    messages, kept = [user(PROMPT)], []
    for _ in range(60):
        kept.append(client.chat.completions.create(model="gpt-4o", messages=messages, stream=True))
        deltas = []
        for chunk in iter(kept[-1].__next__, None):
            deltas += chunk.choices[0].delta.tool_calls or []
            if leave_at_finish and chunk.choices[0].finish_reason:
                break
        function = {
            "name": "fetch_order",
            "arguments": "".join(d.function.arguments for d in deltas),
        }
        calls = [{"id": deltas[0].id, "type": "function", "function": function}]
        messages += [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": deltas[0].id, "content": fetch_order("")},
        ]


def streamed_and_left_open(client):
    streamed(client, leave_at_finish=True)


def output_for(response):
    call_id = response.output[-1].call_id
    return {"type": "function_call_output", "call_id": call_id, "output": fetch_order("")}


def responses_with_items(client):
    items = [user(PROMPT)]
    for _ in range(60):
        response = client.responses.create(model="gpt-4o", input=items)
        items += [*response.output, output_for(response)]


def responses_by_previous_id(client):
    response = client.responses.create(model="gpt-4o", input=PROMPT)
    for _ in range(60):
        response = client.responses.create(
            model="gpt-4o", input=[output_for(response)], previous_response_id=response.id
        )


def responses_in_a_conversation(client):
    items = PROMPT
    for _ in range(60):
        kept = {"conversation": "conv_1"}
        items = [output_for(client.responses.create(model="gpt-4o", input=items, extra_body=kept))]


def a_new_thread_each_turn(client):
    messages = [user(PROMPT)]
    for _ in range(60):
        with ThreadPoolExecutor() as pool:
            pool.submit(run_agent, client, fetch_order, messages, max_turns=1).result()


@pytest.mark.parametrize("call_id", [None, "call_0"], ids=["unique ids", "one id for all"])
@pytest.mark.parametrize(
    "agent",
    [
        plain,
        sliding_window,
        summarised,
        streamed,
        streamed_and_left_open,
        responses_with_items,
        responses_by_previous_id,
        responses_in_a_conversation,
        a_new_thread_each_turn,
    ],
)
def test_a_loop_of_tool_calls_is_one_session_and_is_stopped(agent, call_id, client, model, spans):
    model.script = lambda body: Say(calls=[("fetch_order", {"order": "A-1"})], call_id=call_id)
    with pytest.raises(loopfuse.SessionStopped) as stop:
        agent(client)
    assert stop.value.decided_by == "embedded"
    assert len(model.requests) <= 9
    assert session_ids(spans) == {stop.value.session_id}


def test_a_side_call_on_each_history_does_not_hide_the_loop(client, model):
    model.script = lambda body: by_tools(body) if body.get("tools") else "Safe."
    messages = [user(PROMPT)]
    with pytest.raises(loopfuse.SessionStopped):
        for _ in range(12):
            ask(client, [{"role": "system", "content": "Is this safe?"}, *messages])
            run_agent(client, fetch_order, messages, max_turns=1)


def in_messages(client, keep=str, window=1000):
    messages = [user(PROMPT)]
    for _ in range(60):
        said = keep(ask(client, messages[-window:]).content)
        messages += [{"role": "assistant", "content": said}, user(OBSERVATION)]


def in_one_prompt(client):
    prompt = PROMPT
    for _ in range(60):
        prompt += f"\n{ask(client, [user(prompt)]).content}\n{OBSERVATION}"


@pytest.mark.parametrize(
    "agent",
    [
        in_messages,
        in_one_prompt,
        lambda client: in_messages(client, window=10),
        lambda client: in_messages(client, keep=lambda text: text.partition("\n")[2]),
    ],
    ids=["messages", "scratchpad", "window", "edited reply"],
)
def test_a_plain_text_react_loop_is_stopped(agent, client, model):
    model.script = lambda body: THOUGHT
    with pytest.raises(loopfuse.SessionStopped):
        agent(client)
    assert len(model.requests) <= 10


@named_or_not
def test_700_independent_calls_under_one_root_span_finish(block, client, model, provider, seen):
    model.script = lambda body: "Positive."
    with provider.get_tracer("app").start_as_current_span("batch"), block():
        for number in range(700):
            ask(client, [user(f"Classify review {number}.")])
    seen.assert_no_loop()


@named_or_not
@pytest.mark.parametrize(
    "prompt",
    [
        [user(PROMPT)],
        [user("An example."), {"role": "assistant", "content": THOUGHT}, user(PROMPT)],
        [
            user(PROMPT),
            {
                "role": "assistant",
                "tool_calls": [{"id": "call_0", "function": {"name": "f", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "call_0", "content": "Error: internal server error"},
        ],
    ],
    ids=["question", "worked example", "tool result"],
)
def test_one_prompt_sampled_40_times_finishes(prompt, block, client, model, seen):
    in_kind = Say(calls=[("f", {})], call_id="call_0") if "tool_call_id" in prompt[-1] else THOUGHT
    model.script = lambda body: in_kind
    with block():
        for _ in range(40):
            ask(client, prompt)
    seen.assert_no_loop()


@named_or_not
def test_many_short_jobs_that_begin_alike_finish(block, client, model, seen):
    model.script = lambda body: "Done." if tool_results(body) else call("fetch_order", order="A-1")
    with block():
        for _ in range(40):
            assert run_agent(client, fetch_order) == "Done."
    seen.assert_no_loop()


def test_forks_of_one_history_keep_their_own_evidence(client, model, seen):
    model.script = lambda body: "Done." if len(tool_results(body)) > 2 else by_tools(body)
    shared = [user(PROMPT)]
    with loopfuse.session("search"):
        run_agent(client, fetch_order, shared, max_turns=1)
        for _ in range(30):
            assert run_agent(client, fetch_order, shared.copy()) == "Done."
    seen.assert_no_loop()


@pytest.mark.parametrize("call_id", [None, "call_0"], ids=["unique ids", "one id for all"])
def test_200_concurrent_users_with_one_prompt_are_200_sessions(call_id, model, spans, seen):
    again = Say(calls=[("fetch_order", {"order": "A-1"})], call_id=call_id)
    model.script = lambda body: "Done." if len(tool_results(body)) == 2 else again

    async def one_user(client):
        messages = [user(PROMPT)]
        while True:
            reply = await client.chat.completions.create(model="gpt-4o", messages=messages)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            messages += [message, answered(message)]

    async def everyone():
        async with openai.AsyncOpenAI(api_key="none", base_url=model.url) as client:
            return await asyncio.gather(*(one_user(client) for _ in range(200)))

    assert asyncio.run(everyone()) == ["Done."] * 200
    assert len(session_ids(spans)) == 200
    seen.assert_no_loop()


def test_a_stop_ends_one_session_and_not_its_neighbour(client):
    with ThreadPoolExecutor() as pool:
        agents = [
            pool.submit(outcome, run_agent, client, tool) for tool in (fetch_order, list_rows)
        ]
    assert agents[0].result()["decided_by"] == "embedded"
    assert agents[1].result() == {"answer": "That is every page."}


def test_where_two_conversations_match_a_third_thread_joins_neither(client, model, spans):
    model.script = lambda body: "Hello! How can I help?"

    def in_own_thread(messages):
        thread = threading.Thread(target=ask, args=(client, messages))
        thread.start()
        thread.join()

    in_own_thread([user("Hi")])
    in_own_thread([user("Hi")])
    in_own_thread([user("Hi"), {"role": "assistant", "content": model.script({})}, user("Help")])
    assert len(session_ids(spans)) == 3


def test_turns_that_another_worker_served_are_caught_up_with(client, model, seen):
    """This process sees every fourth request, and those all end in the same routine check."""
    check = call("status")

    def work_elsewhere(number):
        function = {"name": "list_rows", "arguments": json.dumps({"page": number})}
        calls = [{"id": f"elsewhere_{number}", "type": "function", "function": function}]
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": list_rows(number)}
        return [{"role": "assistant", "tool_calls": calls}, result]

    model.script = lambda body: check
    messages = [user(PROMPT)]
    for round in range(20):
        with loopfuse.session("shared"):
            message = ask(client, messages, tools=offer("status"))
        messages += [message, {**answered(message), "content": "All is well."}]
        for number in range(3):
            messages += work_elsewhere(3 * round + number)
    seen.assert_no_loop()


def test_the_identical_request_is_stopped_at_the_limit_and_stays_stopped(client, model):
    model.script = lambda body: call("fetch_order", order="A-1")
    for _ in range(streaks.LIMIT):
        ask(client, [user(PROMPT)])
    for _ in range(2):
        with pytest.raises(loopfuse.SessionStopped, match="identical request"):
            ask(client, [user(PROMPT)])
    assert len(model.requests) == streaks.LIMIT
    assert ask(client, [user("Something else.")]).tool_calls


@pytest.mark.parametrize("differs", ["system prompt", "seed", "reply"])
def test_requests_that_differ_anywhere_are_no_streak(differs, client, model, seen):
    model.script = lambda body: f"Idea {len(model.requests) if differs == 'reply' else ''}."
    for number in range(streaks.LIMIT + 2):
        system = {"role": "system", "content": str(number) if differs == "system prompt" else ""}
        ask(client, [system, user(PROMPT)], seed=number if differs == "seed" else 0)
    seen.assert_no_loop()
    assert history(model.requests[-1])[-1] == user(PROMPT)


@pytest.mark.parametrize("id", [None, ""])
def test_a_session_needs_an_id(id):
    with pytest.raises(ValueError, match="needs an id"):
        loopfuse.session(id)
