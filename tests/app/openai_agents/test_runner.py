"""The Agents SDK's Runner, over the real client."""

import asyncio
import itertools
import json
import random

import pytest
from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
    handoff,
    trace,
)
from agents.extensions.handoff_filters import remove_all_tools
from openai import AsyncOpenAI, BadRequestError
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
)

from loopfuse import SessionStopped, ladder, process, testing, tool_gate
from loopfuse.frameworks import invocation, wiring
from loopfuse.openai_agents import models, runs
from loopfuse_core.step import Ending, Status
from tests.support import agents as plain
from tests.support.model_server import (
    PAGES,
    Say,
    by_tools,
    call,
    history,
    nudged,
    tool_names,
    tool_results,
)

WAYS = ["run", "run_sync", "run_streamed"]
APIS = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}


@function_tool
def fetch_order(order: str) -> str:
    return plain.fetch_order(order)


@function_tool
def list_rows(page: int) -> str:
    return plain.list_rows(page)


@pytest.fixture
def make(model):
    def make(*tools, name="clerk", api="responses", **options):
        client = AsyncOpenAI(api_key="none", base_url=model.url, max_retries=0)
        return Agent(name, tools=list(tools), model=APIS[api]("gpt-4o", client), **options)

    return make


def run(agent, given=plain.PROMPT, way="run", **options):
    async def streamed():
        result = Runner.run_streamed(agent, given, max_turns=80, **options)
        async for _ in result.stream_events():
            pass
        return result

    if way == "run_sync":
        return Runner.run_sync(agent, given, max_turns=80, **options)
    work = Runner.run(agent, given, max_turns=80, **options) if way == "run" else streamed()
    return asyncio.get_event_loop().run_until_complete(work)


def attribute(spans, name):
    return [span.attributes.get(name) for span in spans]


def looks_once(body):
    return "Fine." if tool_results(body) else call("list_rows", page=1)


def delegating(body):
    return (
        call("ask_clerk", input="Find A-1.") if "ask_clerk" in tool_names(body) else by_tools(body)
    )


def unanswered(items):
    ids = [item["call_id"] for item in items if "call_id" in item]
    return [id for id in ids if ids.count(id) != 2]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("way", WAYS)
def test_a_loop_is_stopped_and_the_session_goes_on(way, api, make, model, spans):
    agent, session = make(fetch_order, api=api), SQLiteSession("s-1")
    with pytest.raises(SessionStopped) as stop:
        run(agent, way=way, session=session)
    assert stop.value.session_id == "s-1"
    assert len(model.requests) <= 10
    assert json.loads(tool_results(model.requests[-1])[-1])["error_type"] == "loopfuse.blocked"

    assert run(agent, "Never mind.", way, session=session).final_output == "All right."
    assert not unanswered(history(model.requests[-1]))
    assert "[loopfuse]" not in str(model.requests[-1])
    assert attribute(spans("invoke_agent"), "error.type") == ["SessionStopped", None]
    session.close()


@pytest.mark.parametrize("tracing_disabled", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_paging_finishes_under_one_root(way, tracing_disabled, make, spans, seen):
    run(make(list_rows), way=way, run_config=RunConfig(tracing_disabled=tracing_disabled))
    [root] = spans("invoke_agent")
    assert root.name == "invoke_agent clerk"
    assert (len(spans("chat")), len(spans("execute_tool"))) == (PAGES + 1, PAGES)
    within = spans("chat") + spans("execute_tool")
    assert {span.parent.span_id for span in within} == {root.context.span_id}
    assert set(attribute(within, "gen_ai.agent.name")) == {"clerk"}
    assert len(set(attribute(spans(), "loopfuse.session.id"))) == 1
    seen.assert_no_loop()


def test_a_group_id_is_the_conversation(make, model, spans):
    model.script = lambda body: "Fine."
    run(make(), run_config=RunConfig(group_id="g-1"))
    with trace("Support", group_id="g-2"):
        run(make())
    assert attribute(spans("chat"), "gen_ai.conversation.id") == ["g-1", "g-2"]


def test_a_heeded_nudge_completes(make, model, seen):
    model.script = lambda body: "I cannot get it." if nudged(body) else by_tools(body)
    assert run(make(fetch_order)).final_output == "I cannot get it."
    assert (len(seen.nudges), seen.stops) == (1, [])


def test_a_person_may_ask_the_same_thing_thirty_times(make, model, seen):
    def script(body):
        asked = history(body)[-1].get("role") == "user"
        return call("fetch_order", order="A-1") if asked else "The service is down."

    model.script, agent, session = script, make(fetch_order), SQLiteSession("s-1")
    for _ in range(30):
        run(agent, session=session)
    session.close()
    seen.assert_no_loop()


@pytest.mark.parametrize("way", WAYS)
def test_a_stop_inside_an_agent_tool_reaches_the_caller(way, make, model, seen):
    model.script, session = delegating, SQLiteSession("s-1")
    tool = make(fetch_order).as_tool("ask_clerk", "Ask the clerk.", max_turns=80)
    boss = make(tool, name="boss", tool_use_behavior="stop_on_first_tool")
    with pytest.raises(SessionStopped):
        run(boss, way=way, session=session)
    assert len(model.requests) <= 11

    model.script = lambda body: "All right."
    assert run(boss, "Leave it.", way, session=session).final_output == "All right."
    assert not unanswered(history(model.requests[-1]))
    session.close()


def test_an_exception_is_known_even_when_turned_into_text(make, model, spans):
    @function_tool(failure_error_function=lambda context, error: "Hmm, canary.")
    def fetch_order(order: str) -> str:
        raise TimeoutError("canary")

    model.script = lambda body: Say("canary", [("fetch_order", {"order": "canary"})])
    with pytest.raises(SessionStopped) as stop:
        run(make(fetch_order, instructions="canary"), "canary")
    assert stop.value.reason == "retry"
    assert spans("execute_tool")[0].attributes["error.type"] == "TimeoutError"
    for span in spans():
        assert "canary" not in repr((span.name, dict(span.attributes), span.status.description))
        assert not span.events


HANDOFFS = {
    "whole history": lambda agent: agent,
    "tools filtered out": lambda agent: handoff(agent, input_filter=remove_all_tools),
    "history nested": lambda agent: handoff(agent, nest_handoff_history=True),
}


def team(make, model, shape, rounds=None):
    """With `rounds`, the worker reports something new each time, and then the work is done."""
    reports = itertools.count(1)

    def script(body):
        [transfer] = tool_names(body)
        if "worker" in transfer:
            return call(transfer)
        if rounds is None:
            return Say("I could not find it, so I am passing it back.", [(transfer, {})])
        draw = random.Random(number := next(reports))
        report = " ".join("".join(draw.choices("aeiourstlnm", k=6)) for _ in range(40))
        return Say(report, [(transfer, {})] if number < rounds else [])

    supervisor, worker, model.script = make(name="supervisor"), make(name="worker"), script
    supervisor.handoffs, worker.handoffs = [HANDOFFS[shape](worker)], [HANDOFFS[shape](supervisor)]
    return supervisor


@pytest.mark.parametrize("shape", HANDOFFS)
def test_ping_pong_is_stopped(shape, make, model, spans):
    with pytest.raises(SessionStopped):
        run(team(make, model, shape))
    assert len(model.requests) <= 30
    names = attribute(spans("chat"), "gen_ai.agent.name")
    assert names[:3] == ["supervisor", "worker", "supervisor"]


@pytest.mark.parametrize("shape", HANDOFFS)
def test_the_same_team_finishes_if_it_makes_progress(shape, make, model, seen):
    run(team(make, model, shape, rounds=20))
    assert len(model.requests) == 40
    seen.assert_no_loop()


@pytest.mark.parametrize("way", WAYS)
def test_a_run_ends_once_and_not_while_it_waits_for_approval(way, make, model, seen, monkeypatch):
    events, observe = [], ladder.observe
    monkeypatch.setattr(ladder, "observe", lambda *a, **k: events.append(a[2]) or observe(*a, **k))

    @function_tool(needs_approval=True)
    def list_rows(page: int) -> str:
        return "None."

    model.script, agent = looks_once, make(list_rows)
    paused = run(agent, way=way)
    assert not [event for event in events if isinstance(event, Ending)]
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert run(agent, state, way).final_output == "Fine."
    assert [event.status for event in events if isinstance(event, Ending)] == [Status.COMPLETED]


class OwnModel(Model):
    """A provider that the OpenAI client does not reach."""

    model = "anthropic/claude-sonnet-4-5"

    def __init__(self):
        self.inputs = []

    def output(self, items):
        self.inputs.append(items)
        if "[loopfuse]" in str(items[-1]) and "give up" in str(items[0]):
            content = [{"type": "output_text", "text": "I give up.", "annotations": []}]
            fields = {"role": "assistant", "status": "completed", "type": "message"}
            return [ResponseOutputMessage(id="m", content=content, **fields)]
        fields = {"name": "fetch_order", "arguments": '{"order": "A-1"}', "type": "function_call"}
        return [ResponseFunctionToolCall(call_id=f"c{len(self.inputs)}", **fields)]

    async def get_response(self, system_instructions, input, *args, **kwargs):
        usage = Usage(requests=1, input_tokens=1000, output_tokens=100, total_tokens=1100)
        return ModelResponse(self.output(input), usage, None)

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        response = Response.model_construct(id="r", output=self.output(input), usage=None)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_a_model_of_another_provider_is_nudged_stopped_and_priced(way, spans):
    agent = Agent("clerk", tools=[fetch_order], model=OwnModel())
    with pytest.raises(SessionStopped):
        run(agent, way=way)
    assert len(spans("chat")) == len(agent.model.inputs) <= 10
    assert set(attribute(spans("chat"), "gen_ai.provider.name")) == {"anthropic"}
    assert all(attribute(spans("chat"), "loopfuse.cost.usd"))
    assert run(agent, "You may give up.", way).final_output == "I give up."


def test_a_model_that_passes_calls_on_is_counted_once_by_the_client(make, model, spans):
    class Passing(OwnModel):
        def __init__(self):
            self.inner = make().model

        async def get_response(self, *args, **kwargs):
            return await self.inner.get_response(*args, **kwargs)

    model.script = lambda body: "Fine."
    run(Agent("clerk", model=Passing()))
    assert [span.name for span in spans("chat")] == ["chat gpt-4o"]


def observed(agent, way, model):
    model.requests, model.numbers = [], itertools.count(1)
    try:
        result = run(agent, way=way)
        outcome = type(result), result.final_output, result.to_input_list()
    except BadRequestError as error:
        outcome = type(error), str(error)
    return outcome, model.requests


@pytest.mark.parametrize("script", [looks_once, lambda body: Say("No.", status=400)])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("way", WAYS)
def test_each_path_is_the_same_with_and_without_us(way, api, script, make, model, provider):
    model.script, agent = script, make(list_rows, api=api)
    without = observed(agent, way, model)
    with testing.watching(tracer_provider=provider):
        assert observed(agent, way, model) == without


HOOKS = [
    (process, "runtime"),
    (tool_gate.ToolRun, "decide"),
    (wiring.importlib, "import_module"),
    (invocation, "root_for"),
    (invocation.Root, "_report"),
    (invocation.Invocation, "place"),
    (runs, "_conversation"),
    (invocation, "current"),
    (runs, "text"),
    (runs, "field"),
    (models, "isinstance"),
]


@pytest.mark.parametrize(("owner", "name"), HOOKS, ids=[name for _, name in HOOKS])
def test_a_fault_at_any_hook_leaves_the_run_working(owner, name, make, model, provider, our_faults):
    def broken(*args, **kwargs):
        raise ZeroDivisionError

    model.script, agent = looks_once, make(list_rows)
    expected = [observed(agent, way, model) for way in WAYS]
    with testing.watching(tracer_provider=provider), pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, broken, raising=False)
        assert [observed(agent, way, model) for way in WAYS] == expected
    assert our_faults
    our_faults.clear()
