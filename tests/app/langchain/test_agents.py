"""An agent's loop: the ladder, and the stop on its way to the caller."""

import json
from importlib.metadata import version
from typing import Annotated

import langchain.agents.middleware
import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import RetryPolicy
from packaging.version import Version

import loopfuse
from loopfuse import SessionStopped
from tests.app.langchain.parts import (
    ASK,
    Scripted,
    agent,
    attribute,
    drain,
    fetch_order,
    list_rows,
    react,
    thread,
    unanswered,
)
from tests.support.model_server import PAGES, Say, by_tools, call, nudged, tool_names, tool_results

pytestmark = pytest.mark.usefixtures("seen")

WAYS = {
    "invoke": lambda graph, config: graph.invoke(ASK, config),
    "ainvoke": lambda graph, config: graph.ainvoke(ASK, config),
    "stream": lambda graph, config: graph.stream(ASK, config, stream_mode="messages"),
    "astream": lambda graph, config: graph.astream(ASK, config, stream_mode="messages"),
    "batch": lambda graph, config: graph.batch([ASK], config),
    "astream_events": lambda graph, config: graph.astream_events(ASK, config, version="v2"),
}


def delegating(body):
    return (
        call("ask_clerk", task="Find A-1.") if "ask_clerk" in tool_names(body) else by_tools(body)
    )


def clerk(llm, **options):
    @tool(**options)
    def ask_clerk(task: str) -> str:
        """Have the clerk do something."""
        answer = agent(llm, [fetch_order], name="clerk").invoke({"messages": [("user", task)]})
        return answer["messages"][-1].content

    return ask_clerk


def around(node, **options):
    graph = StateGraph(MessagesState).add_node("worker", node, **options)
    return graph.add_edge(START, "worker").compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_is_stopped_and_the_thread_goes_on(way, llm, model):
    graph = agent(llm, [fetch_order], checkpointer=InMemorySaver())
    with pytest.raises(SessionStopped) as stop:
        drain(WAYS[way](graph, thread()))
    assert (stop.value.session_id, stop.value.decided_by) == ("t-1", "embedded")
    assert stop.value.partial.stuck_on[0].tool == "fetch_order"
    assert len(model.requests) <= 10

    messages = graph.invoke({"messages": [("user", "Never mind.")]}, thread())["messages"]
    assert messages[-1].content == "All right."
    assert not unanswered(messages)
    assert not any("[loopfuse]" in message.content for message in messages)


@pytest.mark.parametrize("way", WAYS)
def test_paging_finishes_as_one_session(way, spans):
    llm = Scripted()
    drain(WAYS[way](agent(llm, [list_rows]), {"recursion_limit": 200}))
    assert len(llm.requests) == len(spans("chat")) == PAGES + 1
    assert len(set(attribute(spans(), "loopfuse.session.id"))) == 1
    assert not any(map(nudged, llm.requests))


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_heeded_nudge_completes(way, seen):
    llm = Scripted(script=lambda body: "I cannot get it." if nudged(body) else by_tools(body))
    drain(WAYS[way](agent(llm, [fetch_order]), {}))
    assert len(llm.requests) <= 5
    assert (len(seen.nudges), seen.stops) == (1, [])


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_a_nudge_that_the_server_rejects_is_withdrawn(way, llm, model, spans):
    model.script = lambda body: Say("bad role", status=400) if nudged(body) else by_tools(body)
    with pytest.raises(SessionStopped):
        drain(WAYS[way](agent(llm, [fetch_order]), {}))
    rejected = list(filter(nudged, model.requests))
    assert rejected
    assert len(spans("chat")) == len(model.requests) - len(rejected)


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_a_blocked_tool_is_answered_and_not_run(way):
    runs = []

    @tool
    def fetch_order(order: str, state: Annotated[dict, InjectedState]) -> str:
        """Fetch one order."""
        runs.append(order)
        return "Error: internal server error"

    graph = agent(Scripted(), [fetch_order], checkpointer=InMemorySaver())
    with pytest.raises(SessionStopped):
        drain(WAYS[way](graph, thread()))
    results = [m for m in graph.get_state(thread()).values["messages"] if m.type == "tool"]
    refused = results[len(runs) :]
    assert refused
    assert {message.status for message in refused} == {"error"}
    assert json.loads(refused[0].content)["error_type"] == "loopfuse.blocked"


@pytest.mark.parametrize("handled_by", ["tool", "node"])
def test_an_exception_is_known_even_when_turned_into_bland_text(handled_by, spans):
    @tool
    def fetch_order(order: str) -> str:
        """Fetch one order."""
        raise ToolException("no")

    fetch_order.handle_tool_error = handled_by == "tool" and "Hmm."
    with pytest.raises(SessionStopped) as stop:
        react(Scripted(), ToolNode([fetch_order], handle_tool_errors="Hmm.")).invoke(ASK)
    assert stop.value.reason == "retry"
    assert spans("execute_tool")[0].attributes["error.type"] == "ToolException"


def middleware(name, *arguments, **options):
    return {"middleware": [getattr(langchain.agents.middleware, name)(*arguments, **options)]}


RETRYING = {
    "model retry": lambda llm: agent(llm, [fetch_order], **middleware("ModelRetryMiddleware")),
    "model fallback": lambda llm: agent(
        llm, [fetch_order], **middleware("ModelFallbackMiddleware", llm)
    ),
    "tool retry": lambda llm: agent(llm, [clerk(llm)], **middleware("ToolRetryMiddleware")),
    "tool errors handled": lambda llm: react(llm, ToolNode([clerk(llm)], handle_tool_errors=True)),
    "agent in a tool": lambda llm: agent(llm, [clerk(llm)]),
    "tool that returns directly": lambda llm: agent(llm, [clerk(llm, return_direct=True)]),
    "with_retry": lambda llm: agent(llm, [fetch_order]).with_retry(wait_exponential_jitter=False),
    "with_fallbacks": lambda llm: agent(llm, [fetch_order]).with_fallbacks(
        [agent(llm, [fetch_order])]
    ),
    "sub-graph": lambda llm: around(agent(llm, [fetch_order])),
    "node retry": lambda llm: around(
        agent(llm, [fetch_order]), retry_policy=RetryPolicy(retry_on=Exception)
    ),
    "in a chain": lambda llm: RunnableLambda(dict) | agent(llm, [fetch_order]),
}


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("shape", RETRYING)
def test_the_stop_reaches_the_caller(shape, way, spans):
    llm = Scripted(script=delegating)
    graph = RETRYING[shape](llm)
    if shape == "model retry" and Version(version("langchain")) < Version("1.3.15"):
        # It turns every exception into a last message.
        assert "loopfuse stopped" in drain(WAYS[way](graph, thread()))["messages"][-1].content
        assert len(llm.requests) <= 11
        return
    with pytest.raises(SessionStopped):
        drain(WAYS[way](graph, thread()))
    assert len(llm.requests) <= 11
    [root] = [span for span in spans() if span.parent is None]
    assert root.attributes["error.type"] == "SessionStopped"


@pytest.mark.parametrize("direct", [False, True])
def test_a_stop_inside_a_tool_leaves_the_callers_history_valid(direct):
    llm = Scripted(script=delegating)
    graph = agent(llm, [clerk(llm, return_direct=direct)], checkpointer=InMemorySaver())
    with pytest.raises(SessionStopped):
        graph.invoke(ASK, thread())
    llm.script = lambda body: "All right."
    messages = graph.invoke({"messages": [("user", "Leave it.")]}, thread())["messages"]
    assert messages[-1].content == "All right."
    assert not unanswered(messages)


def test_an_app_that_starts_the_same_loop_again_and_again_is_slowed(monkeypatch):
    waits, graph = [], agent(Scripted(), [fetch_order])
    monkeypatch.setattr("loopfuse.gate.time.sleep", waits.append)
    for _ in range(6):
        with pytest.raises(SessionStopped):
            graph.invoke(ASK)
    assert [wait for wait in waits if wait >= 1] == [2, 4]


def test_a_node_may_catch_the_stop_and_fall_back():
    llm = Scripted(script=delegating)

    def careful(state):
        try:
            return agent(llm, [clerk(llm)]).invoke(state)
        except SessionStopped:
            return {"messages": [("assistant", "A person will look at it.")]}

    assert "A person" in around(careful).invoke(ASK, thread())["messages"][-1].content


def test_resuming_a_stopped_thread_with_no_new_message_stays_stopped():
    llm = Scripted()
    graph = agent(llm, [fetch_order], checkpointer=InMemorySaver())
    for given in (ASK, None, None):
        with pytest.raises(SessionStopped):
            graph.invoke(given, thread())
    assert len(llm.requests) <= 10


def test_a_person_may_ask_the_same_thing_thirty_times(seen):
    def script(body):
        asked = body["messages"][-1]["role"] == "user"
        return call("fetch_order", order="A-1") if asked else "The service is down."

    graph = agent(Scripted(script=script), [fetch_order], checkpointer=InMemorySaver())
    for _ in range(30):
        graph.invoke(ASK, thread())
    seen.assert_no_loop()


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("chained", [False, True])
def test_a_loop_that_the_app_writes_itself(chained, asynchronous, spans):
    llm = Scripted()
    bound = llm.bind_tools([fetch_order])
    bound = RunnableLambda(list) | bound if chained else bound
    messages = list(ASK["messages"])

    async def loop():
        for _ in range(30):
            reply = await bound.ainvoke(messages) if asynchronous else bound.invoke(messages)
            messages.extend([reply, fetch_order.invoke(reply.tool_calls[0])])

    with pytest.raises(SessionStopped) as stop:
        drain(loop())
    assert len(llm.requests) <= 10
    assert isinstance(messages[-1], ToolMessage)
    assert "loopfuse.blocked" in messages[-1].content
    assert set(attribute(spans("execute_tool"), "loopfuse.session.id")) == {stop.value.session_id}


def test_a_side_effect_runs_once_under_a_framework_tool(spans):
    refunds = []

    @tool
    @loopfuse.tool(side_effect=True)
    def refund(order: str) -> str:
        """Refund one order."""
        refunds.append(order)
        return "Refunded."

    def script(body):
        return call("refund", order="A-1") if len(tool_results(body)) < 3 else "Done."

    agent(Scripted(script=script), [refund]).invoke(ASK)
    assert refunds == ["A-1"]
    assert len(spans("execute_tool")) == 3
