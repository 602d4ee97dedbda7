import copy
import json
import pickle

import pytest

import loopfuse
from loopfuse import testing
from tests.app.test_sessions import ask, responses_by_previous_id, user
from tests.support.agents import PROMPT, fetch_order, list_rows, outcome, run_agent
from tests.support.model_server import Say, by_tools, call, history, nudged, tool_results


def heeds_the_nudge(body):
    return "The order service is down." if nudged(body) else by_tools(body)


def first_nudge(model):
    return next(body for body in model.requests if nudged(body))


def test_an_agent_that_heeds_the_nudge_completes(client, model, seen):
    model.script, messages = heeds_the_nudge, [user(PROMPT)]
    assert run_agent(client, fetch_order, messages) == "The order service is down."
    assert len(tool_results(first_nudge(model))) <= 4
    assert "[loopfuse]" not in str(messages)
    assert (len(seen.nudges), seen.stops) == (1, [])


def test_the_responses_api_is_nudged_too(client, model):
    with pytest.raises(loopfuse.SessionStopped):
        responses_by_previous_id(client)
    result, note = history(first_nudge(model))
    assert (result["type"], note["role"]) == ("function_call_output", "user")
    assert "fetch_order" in note["content"]


@pytest.mark.parametrize(
    ("result", "advice"),
    [
        ("Error 503: Service Unavailable", "temporary"),
        ("Error 403: Forbidden", "permanent"),
        ("Error 422: invalid argument 'order'", "arguments"),
        ('{"state": "shipped"}', "already have"),
    ],
)
def test_the_advice_fits_the_error(result, advice, client, model):
    model.script = heeds_the_nudge
    run_agent(client, lambda order: result)
    assert advice in history(first_nudge(model))[-1]["content"]


def test_a_server_that_rejects_the_nudge_gets_the_request_without_it(client, model):
    model.script = lambda body: Say("No user here.", status=400) if nudged(body) else by_tools(body)
    assert outcome(run_agent, client, fetch_order)["decided_by"] == "embedded"
    assert first_nudge(model)


def test_a_hook_may_give_its_own_note_and_a_failing_hook_does_no_harm(client, model):
    removers = [loopfuse.on_verdict(lambda n: 1 / 0), loopfuse.on_verdict(lambda n: "Plan B.")]
    model.script = lambda body: "Done." if user("Plan B.") in history(body) else by_tools(body)
    try:
        assert run_agent(client, fetch_order) == "Done."
    finally:
        for remove in removers:
            remove()


def test_nudge_then_block_then_stop(client, model, seen):
    runs = []

    @loopfuse.tool
    def fetch_order(order):
        runs.append(order)
        return "Error: internal server error"

    with pytest.raises(loopfuse.SessionStopped):
        run_agent(client, fetch_order)
    acted = [notice.action for notice in seen.notices if notice.action != "warn"]
    assert acted == ["nudge", "block", "stop"]
    assert len(runs) < len(model.requests) <= 9
    refusal = json.loads(tool_results(model.requests[-1])[-1])
    assert (refusal["error_type"], refusal["retryable"]) == ("loopfuse.blocked", False)
    assert refusal["action"]


def finds_two_pages_then_sticks(body):
    page = len(tool_results(body)) + 1
    return call("read", page=min(page, 3))


def test_a_stop_leaves_the_work_behind(client, model):
    model.script = finds_two_pages_then_sticks
    with pytest.raises(loopfuse.SessionStopped) as raised:
        run_agent(client, lambda page: list_rows(page) if page < 3 else fetch_order(""))
    stop = raised.value

    assert [attempt.result for attempt in stop.partial.found] == [list_rows(1), list_rows(2)]
    [stuck] = stop.partial.stuck_on
    assert (stuck.tool, stuck.arguments, stuck.failed) == ("read", '{"page": 3}', True)
    assert sum(attempt.times for attempt in stop.partial.tried) == len(model.requests)
    assert "Stuck on: read" in str(stop.partial)

    for copied in pickle.loads(pickle.dumps(stop)), copy.copy(stop):
        assert (copied.reason, copied.evidence, copied.partial) == (
            stop.reason,
            stop.evidence,
            None,
        )


def test_a_history_that_the_provider_keeps_leaves_its_work_too(client, model):
    with pytest.raises(loopfuse.SessionStopped) as stop:
        responses_by_previous_id(client)
    assert [attempt.times for attempt in stop.value.partial.tried] == [len(model.requests)]


@pytest.mark.parametrize("policy", [{"mode": "observe"}])
def test_observe_mode_records_and_does_nothing(client, model, seen):
    assert run_agent(client, loopfuse.tool(fetch_order), max_turns=20) is None
    assert not any(map(nudged, model.requests))
    assert set(tool_results(model.requests[-1])) == {fetch_order("")}
    assert [stop.enforced for stop in seen.stops] == [False]


def test_reported_progress_keeps_a_repeating_agent_going(client, seen):
    def advance(order):
        advance.done += 1
        loopfuse.progress({"done": advance.done})
        return "ok"

    advance.done = 0
    assert run_agent(client, advance, max_turns=30) is None
    seen.assert_no_loop()


def test_progress_that_never_changes_does_not(client):
    with pytest.raises(loopfuse.SessionStopped):
        run_agent(client, lambda order: loopfuse.progress(done=3) or "ok")


def crash(order):
    raise KeyError(order)


@pytest.mark.parametrize(
    ("script", "tool", "policy", "status"),
    [
        (by_tools, list_rows, {}, "completed"),
        (by_tools, fetch_order, {}, "stuck"),
        (by_tools, list_rows, {"budget": {"tokens": 3000}}, "over_budget"),
        (by_tools, crash, {}, "failed"),
        (heeds_the_nudge, fetch_order, {}, "gave_up"),
    ],
)
def test_a_session_ends_with_a_status(script, tool, status, client, model):
    model.script = script
    try:
        with loopfuse.session("job") as session:
            run_agent(client, tool)
    except loopfuse.SessionStopped, KeyError:
        pass
    assert session.status == status
    assert session.turns == len(model.requests)
    assert session.cost_usd == pytest.approx(0.0035 * len(model.requests))


def test_an_app_may_say_that_its_agent_gave_up(client, model):
    model.script = lambda body: "I cannot do that."
    with loopfuse.session("job") as session:
        ask(client, [user(PROMPT)])
        session.give_up()
    assert session.status == "gave_up"


CHANT = "I apologise for the confusion. Let me try that again. " * 600
TABLE = "".join(f"| {row} | widget-{row % 7} | in stock | 0.00 | n/a |\n" for row in range(600))


def read_stream(client, api):
    if api == "chat":
        stream = client.chat.completions.create(model="gpt-4o", messages=[user("Go")], stream=True)
        return (chunk.choices[0].delta.content or "" for chunk in stream)
    stream = client.responses.create(model="gpt-4o", input="Go", stream=True)
    return (getattr(event, "delta", "") for event in stream)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_chant_is_cut_off_while_it_runs(api, client, model, spans):
    model.script, heard = lambda body: Say(CHANT, piece=20), []
    with pytest.raises(loopfuse.SessionStopped) as stop:
        heard.extend(read_stream(client, api))
    assert stop.value.reason == "chant"
    assert 0 < len("".join(heard)) < len(CHANT) / 3
    assert [span.attributes["error.type"] for span in spans()] == ["SessionStopped"]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_table_is_not(api, client, model):
    model.script = lambda body: Say(TABLE, piece=20)
    assert "".join(read_stream(client, api)) == TABLE


def test_any_client_can_pass_the_gate(model, seen):
    @loopfuse.chat
    def complete(**body):
        return model.answer("/chat/completions", copy.deepcopy(body))[1]

    messages = [user(PROMPT)]
    with pytest.raises(loopfuse.SessionStopped):
        for _ in range(10):
            message = complete(model="gpt-4o", messages=messages)["choices"][0]["message"]
            result = {"tool_call_id": message["tool_calls"][0]["id"], "content": fetch_order("")}
            messages += [message, {"role": "tool", **result}]
    assert first_nudge(model)


def test_the_testing_helper_fails_with_the_evidence(client, model, tmp_path):
    strict = tmp_path / "policy.toml"
    strict.write_text("[budget]\ntokens = 1000\n")
    model.script = lambda body: "Hi."
    with testing.watching(strict) as seen, loopfuse.session("s"):
        ask(client, [user("Hello")])
        outcome(ask, client, [user("Hello again")])
    with pytest.raises(AssertionError, match=r"stop \(budget\)"):
        seen.assert_no_loop()
