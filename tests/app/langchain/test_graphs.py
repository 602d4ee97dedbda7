"""Several agents in one graph: loops among them are stopped, and parallel work is left alone."""

import gc
import operator
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import loopfuse
from loopfuse import SessionStopped, ladder, scope
from loopfuse.frameworks.invocation import Root
from loopfuse_core.step import Ending, Status
from tests.app.langchain.parts import (
    ASK,
    Scripted,
    agent,
    attribute,
    drain,
    fetch_order,
    list_rows,
    thread,
)
from tests.support.agents import run_agent
from tests.support.model_server import by_tools, call, tool_names, tool_results

pytestmark = pytest.mark.usefixtures("seen")

ROUNDS = 25


class Team:
    """The models of a supervisor and its worker, who either gets somewhere or does not."""

    def __init__(self, progressing):
        self.progressing, self.rounds = progressing, 0
        self.supervisor, self.worker = Scripted(script=self.direct), Scripted(script=self.work)

    @property
    def done(self):
        return self.rounds >= ROUNDS and self.progressing

    def direct(self, body):
        offered = tool_names(body)
        if "Route" in offered:
            return call("Route", next=END if self.done else "worker")
        if offered:
            return "That is all." if self.done else call(offered[0])
        return "APPROVED" if self.done else "Not good enough yet. Please go on with it."

    def work(self, body):
        self.rounds += 1
        if not self.progressing:
            return "I could not find the figures for that region, so I am passing it back to you."
        draw = random.Random(self.rounds)
        words = ("".join(draw.choices("aeiourstlnm", k=6)) for _ in range(40))
        return " ".join(words) + "."


class Route(BaseModel):
    """Who works next."""

    next: str


def loop_of(state, first, second, done):
    graph = StateGraph(state).add_node("supervisor", first).add_node("worker", second)
    graph.add_conditional_edges("supervisor", lambda now: END if done(now) else "worker")
    return graph.add_edge(START, "supervisor").add_edge("worker", "supervisor").compile()


def handoff_tools(team):
    @tool
    def transfer_to_worker(
        state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]
    ) -> Command:
        """Hand over to the worker."""
        answer = {"role": "tool", "content": "Transferred.", "tool_call_id": id}
        update = {"messages": [*state["messages"], answer]}
        return Command(goto="worker", update=update, graph=Command.PARENT)

    graph = StateGraph(MessagesState)
    graph.add_node("supervisor", agent(team.supervisor, [transfer_to_worker], name="supervisor"))
    graph.add_node("worker", agent(team.worker, [], name="worker"))
    return graph.add_edge(START, "supervisor").add_edge("worker", "supervisor").compile()


def router(team, *, wrap=False, send=False):
    def supervisor(state):
        route = team.supervisor.with_structured_output(Route).invoke(state["messages"])
        return Command(goto=Send(route.next, state) if send and route.next != END else route.next)

    def worker(state):
        reply = agent(team.worker, []).invoke(state)["messages"][-1]
        return {"messages": [HumanMessage(reply.content, name="worker") if wrap else reply]}

    graph = StateGraph(MessagesState).add_node(supervisor).add_node(worker)
    return graph.add_edge(START, "supervisor").add_edge("worker", "supervisor").compile()


class Essay(TypedDict, total=False):
    draft: str
    review: str


def templated(llm, template, **fields):
    return (ChatPromptTemplate([("user", template)]) | llm).invoke(fields).content


def review(team, state):
    return templated(team.supervisor, "Review this draft:\n{draft}", draft=state.get("draft"))


def write(team, state):
    template = "Improve the draft.\nDraft: {draft}\nReview: {review}"
    fields = {name: state.get(name) for name in ("draft", "review")}
    return {"draft": templated(team.worker, template, **fields)}


def writer_and_critic(team):
    return loop_of(
        Essay,
        lambda state: {"review": review(team, state)},
        lambda state: write(team, state),
        lambda state: state["review"] == "APPROVED",
    )


def critic_in_an_edge(team):
    graph = StateGraph(Essay).add_node("worker", lambda state: write(team, state))
    graph.add_conditional_edges(
        "worker", lambda state: END if review(team, state) == "APPROVED" else "worker"
    )
    return graph.add_edge(START, "worker").compile()


def plain_talk(team):
    return loop_of(
        MessagesState,
        lambda state: {"messages": [team.supervisor.invoke(state["messages"])]},
        lambda state: {"messages": [team.worker.invoke(state["messages"])]},
        lambda state: state["messages"][-1].content == "APPROVED",
    )


def worker_in_a_tool(team):
    @tool
    def ask_worker() -> str:
        """Have the worker go on."""
        return agent(team.worker, []).invoke(ASK)["messages"][-1].content

    return agent(team.supervisor, [ask_worker])


SHAPES = {
    "handoff tools": handoff_tools,
    "router": router,
    "router, replies as a user's": lambda team: router(team, wrap=True),
    "router that uses Send": lambda team: router(team, send=True),
    "writer and critic": writer_and_critic,
    "critic in an edge": critic_in_an_edge,
    "plain talk": plain_talk,
    "worker in a tool": worker_in_a_tool,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_ping_pong_is_stopped(shape):
    team = Team(progressing=False)
    with pytest.raises(SessionStopped):
        SHAPES[shape](team).invoke(ASK, {"recursion_limit": 100})
    assert team.rounds <= 15


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_team_finishes_if_it_makes_progress(shape, seen, spans):
    team = Team(progressing=True)
    SHAPES[shape](team).invoke(ASK, {"recursion_limit": 100})
    assert team.rounds == ROUNDS
    seen.assert_no_loop()
    assert not any(attribute(spans(), "error.type"))


@pytest.mark.parametrize("shape", ["handoff tools", "router", "writer and critic"])
def test_model_spans_name_their_agent(shape, spans):
    SHAPES[shape](Team(progressing=True)).invoke(ASK, {"recursion_limit": 100})
    assert attribute(spans("chat"), "gen_ai.agent.name")[:3] == [
        "supervisor",
        "worker",
        "supervisor",
    ]


def with_side_call(llm, side, tools, where):
    """An agent that asks a second model something each turn, as a summariser or selector does."""
    from langgraph.prebuilt import ToolNode, tools_condition

    def aside(state):
        side.invoke("Which tools suit this request?")

    def think(state):
        if where == "node":
            aside(state)
        return {"messages": [llm.bind_tools(tools).invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    graph.add_node("before", aside if where == "before" else lambda state: None)
    graph.add_edge(START, "before").add_edge("before", "think").add_edge("tools", "before")
    return graph.add_conditional_edges("think", tools_condition).compile()


@pytest.mark.parametrize("where", ["node", "before"])
def test_a_side_call_each_turn_neither_hides_a_loop_nor_makes_one(where, seen):
    pages = iter(range(1, 100))

    @tool
    def next_batch() -> str:
        """Take the next rows off the queue."""
        return list_rows.func(next(pages))

    side = Scripted(script=lambda body: "All of them.")
    draining = Scripted(script=lambda b: call("next_batch") if len(tool_results(b)) < 25 else "Ok.")
    with_side_call(draining, side, [next_batch], where).invoke(ASK, {"recursion_limit": 200})
    seen.assert_no_loop()

    looping = Scripted()
    with pytest.raises(SessionStopped):
        with_side_call(looping, side, [fetch_order], where).invoke(ASK, {"recursion_limit": 200})
    assert len(looping.requests) <= 10


class Items(TypedDict):
    results: Annotated[list, operator.add]


def fan_out(work, width):
    graph = StateGraph(Items).add_node("branch", lambda item: {"results": [work(item)]})
    graph.add_conditional_edges(START, lambda _: [Send("branch", n) for n in range(width)])
    return graph.compile()


def looks_once(body):
    return "Fine." if tool_results(body) else call("list_rows", page=1)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_600_send_branches_finish(way, seen, spans):
    llm = Scripted(script=lambda body: "positive")
    graph = fan_out(lambda item: llm.invoke(f"Classify review {item}.").content, 600)
    assert len(drain(getattr(graph, way)({}, thread()))["results"]) == 600
    seen.assert_no_loop()
    assert set(attribute(spans(), "loopfuse.session.id")) == {"t-1"}


def test_600_send_branches_of_like_agents_finish(seen):
    small = agent(Scripted(script=looks_once), [list_rows])
    assert len(fan_out(lambda item: small.invoke(ASK), 600).invoke({}, thread())["results"]) == 600
    seen.assert_no_loop()


@pytest.mark.parametrize("way", ["batch", "one by one", "parallel nodes"])
def test_like_agents_side_by_side_finish(way, seen):
    small = agent(Scripted(script=looks_once), [list_rows])
    work = {
        "batch": lambda state: small.batch([ASK] * 30),
        "one by one": lambda state: [small.invoke(ASK) for _ in range(30)],
        "parallel nodes": lambda state: [small.invoke(ASK)],
    }[way]
    graph = StateGraph(Items)
    for name in map(str, range(30 if way == "parallel nodes" else 1)):
        graph.add_node(name, lambda state: {"results": work(state)}).add_edge(START, name)
    assert len(graph.compile().invoke({}, thread())["results"]) == 30
    seen.assert_no_loop()


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_one_looping_branch_stops_the_graph_and_its_siblings_are_not_slowed(way, monkeypatch):
    delays = []
    slow_down = ladder.slow_down
    monkeypatch.setattr(ladder, "slow_down", lambda *a: delays.append(slow_down(*a)) or 0)
    looping, llm = agent(Scripted(), [fetch_order]), Scripted(script=lambda body: "positive")
    graph = fan_out(lambda item: llm.invoke(str(item)) if item else looping.invoke(ASK), 40)
    with pytest.raises(SessionStopped):
        drain(getattr(graph, way)({}, thread(max_concurrency=1)))
    assert not any(delays)


def one_node(work, **options):
    graph = StateGraph(MessagesState).add_node("clerk", work).add_edge(START, "clerk")
    return graph.compile(**options)


def test_a_bare_client_in_a_node_is_placed(client, spans):
    with pytest.raises(SessionStopped) as stop:
        one_node(lambda state: run_agent(client, fetch_order.func)).invoke(ASK, thread())
    assert stop.value.session_id == "t-1"
    [root] = spans("invoke_workflow")
    assert {span.parent.span_id for span in spans("chat")} == {root.context.span_id}
    assert set(attribute(spans("chat"), "gen_ai.agent.name")) == {"clerk"}


def test_work_in_a_nodes_own_thread_keeps_the_session_and_is_no_new_run(spans):
    llm = Scripted(script=lambda body: "Fine.")

    def node(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(llm.invoke, "Hello.", config).result()
            pool.submit(agent(llm, []).invoke, ASK, config).result()

    one_node(node).invoke(ASK, thread())
    assert attribute(spans("chat"), "loopfuse.session.id") == ["t-1", "t-1"]
    assert spans("invoke_agent") == []


@pytest.fixture
def endings(monkeypatch):
    found, observe = [], ladder.observe

    def watching(runtime, session, event, **options):
        if isinstance(event, Ending):
            found.append(event.status)
        return observe(runtime, session, event, **options)

    monkeypatch.setattr(ladder, "observe", watching)
    return found


def test_each_root_has_one_span_and_one_ending(spans, endings):
    inner = agent(Scripted(script=looks_once), [list_rows], name="reader")
    inner.invoke(ASK, thread("a"))
    one_node(inner, name="office").invoke(ASK, thread("b"))
    with pytest.raises(SessionStopped):
        agent(Scripted(), [fetch_order]).invoke(ASK, thread("c"))
    with pytest.raises(ZeroDivisionError):
        one_node(lambda state: inner.invoke(state) and 1 / 0).invoke(ASK, thread("d"))

    roots = [span for span in spans() if span.parent is None]
    assert [span.name for span in roots] == [
        "invoke_agent reader",
        "invoke_workflow office",
        "invoke_agent",
        "invoke_workflow",
    ]
    assert attribute(roots, "gen_ai.conversation.id") == list("abcd")
    assert endings == [Status.COMPLETED, Status.COMPLETED, Status.STUCK, Status.FAILED]


def test_a_session_block_ends_the_run_itself(endings, spans):
    with loopfuse.session("mine"):
        agent(Scripted(script=looks_once), [list_rows]).invoke(ASK, thread())
        assert endings == []
    assert endings == [Status.COMPLETED]
    assert set(attribute(spans(), "loopfuse.session.id")) == {"mine"}


@pytest.mark.parametrize("where", ["node", "tool"])
def test_an_interrupt_is_neither_a_failure_nor_an_ending(where, endings, spans):
    @tool
    def list_rows(page: int) -> str:
        """List one page of rows."""
        return interrupt("May I?")

    def node(state):
        Scripted(script=lambda body: "A draft.").invoke(state["messages"])
        interrupt("May I?")

    inner = agent(Scripted(script=looks_once), [list_rows])
    graph = one_node(node if where == "node" else inner, checkpointer=InMemorySaver())
    drain(graph.stream(ASK, thread(), stream_mode="messages"))
    assert endings == []
    graph.invoke(Command(resume="Yes."), thread())
    assert endings == [Status.COMPLETED]
    assert not any(attribute(spans(), "error.type"))


@pytest.mark.parametrize("policy", [{"budget": {"depth": 3}}])
def test_agents_that_call_themselves_run_out_of_depth():
    @tool
    def delegate() -> str:
        """Pass it on."""
        return graph.invoke(ASK)["messages"][-1].content

    llm = Scripted(script=lambda body: call("delegate"))
    graph = agent(llm, [delegate])
    with pytest.raises(SessionStopped, match="budget"):
        graph.invoke(ASK)
    assert len(llm.requests) <= 5


def test_a_graphs_stream_leaks_nothing_to_its_reader_and_may_be_left(spans):
    chunks = agent(Scripted(script=by_tools), [list_rows]).stream(ASK, thread())
    next(chunks)
    assert scope.frame() is scope.NO_FRAME
    assert spans("invoke_agent") == []
    del chunks
    [root] = spans("invoke_agent")
    assert "error.type" not in root.attributes


def test_nothing_of_a_run_is_kept():
    graph = agent(Scripted(script=looks_once), [list_rows])
    for way in (graph.invoke, graph.ainvoke):
        drain(way(ASK, thread()))
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is Root]


def test_a_constant_check_in_a_node_that_makes_progress_is_no_loop(seen):
    team, check = Team(progressing=True), Scripted(script=lambda body: "Allowed.")

    def node(state):
        check.invoke("Is writing essays allowed?")
        draft = team.worker.invoke("Write one more.").content
        check.invoke("Is writing essays allowed?")
        return Command(update={"draft": draft}, goto=END if team.done else "node")

    graph = StateGraph(Essay).add_node(node).add_edge(START, "node").compile()
    graph.invoke({}, {"recursion_limit": 100})
    seen.assert_no_loop()


def test_a_chain_invoked_for_ever_with_one_input_is_stopped():
    llm = Scripted(script=lambda body: "Not yet.")
    with pytest.raises(SessionStopped):
        for _ in range(150):
            templated(llm, "Is {what} ready?", what="the report")
    assert len(llm.requests) == 100


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_graph_that_a_node_streams_again_is_a_run_of_its_own_conversation(way, spans):
    def node(state, config):
        if config["configurable"]["thread_id"] == "outer":
            drain(graph.stream(ASK, thread("inner")))
        return {"messages": [Scripted(script=lambda body: "Done.").invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    drain(getattr(graph, way)(ASK, thread("outer")))
    for operation in ("chat", "invoke_workflow"):
        assert attribute(spans(operation), "gen_ai.conversation.id") == ["inner", "outer"]
