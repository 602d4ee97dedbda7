"""The app cannot tell that we are there, and a fault of ours does not reach it."""

import asyncio
import copy
import itertools
import pickle
import subprocess
import sys

import pytest
import wrapt
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import Tool, tool

from loopfuse import SessionStopped, gate, ladder, process, testing, tool_gate
from loopfuse.frameworks import invocation, sending, wiring
from loopfuse.langchain import chains, graphs, messages, models, streams, tools
from tests.app.langchain import paths
from tests.app.langchain.parts import ASK, Scripted, agent, drain, list_rows, react
from tests.support.model_server import Say, call, nudged


def observed(name, model):
    model.requests, model.headers, model.numbers = [], [], itertools.count(1)
    return paths.take(name, model.url), model.requests, model.headers


@pytest.mark.filterwarnings("ignore:.*(in beta|experimental|is deprecated)")
@pytest.mark.parametrize("fails", [False, True], ids=["ok", "error"])
@pytest.mark.parametrize("name", paths.PATHS)
def test_each_path_is_the_same_with_and_without_us(name, fails, model, provider, exporter):
    model.script = (lambda body: Say("No.", status=400)) if fails else paths.script
    without = observed(name, model)
    assert ("400" in without[0][0] and "Error" in without[0][0]) == fails
    with testing.watching(tracer_provider=provider):
        assert observed(name, model) == without

    calls = [span for span in exporter.get_finished_spans() if span.name == "chat gpt-4o"]
    assert len(calls) == len(model.requests) > 0
    for span in calls:
        assert ("error.type" in span.attributes) == fails
        assert span.attributes.get("loopfuse.cost.usd") == (
            None if fails else pytest.approx(0.0035)
        )


HOOKS = [
    (process, "runtime"),
    (gate, "ModelCall"),
    (ladder, "observe"),
    (tool_gate.ToolRun, "decide"),
    (wiring.importlib, "import_module"),
    (invocation, "root_for"),
    (invocation.Root, "__init__"),
    (invocation.Root, "_report"),
    (invocation.Invocation, "place"),
    (sending.Sending, "__init__"),
    (chains, "_is_one_model"),
    (chains, "_bound"),
    (invocation, "current"),
    (graphs._GraphRun, "_keeps_lane"),
    (messages, "read_message"),
    (messages, "reply_of"),
    (models, "read_request"),
    (models, "get_llm_cache"),
    (streams.Chunks, "feed"),
    (tools, "_from_model"),
]


def broken(*args, **kwargs):
    raise ZeroDivisionError


@pytest.mark.parametrize(("owner", "name"), HOOKS, ids=[name for _, name in HOOKS])
def test_a_fault_at_any_hook_leaves_the_call_working(owner, name, provider, our_faults):
    def outcomes():
        graph = agent(Scripted(script=paths.script), [list_rows])
        chain = paths.chain(Scripted(script=paths.script))
        tokens = drain(graph.astream(ASK, stream_mode="messages"))
        return (
            graph.invoke(ASK)["messages"][-1].content,
            "".join(message.content for message, _ in tokens),
            list(chain.stream({"town": "Bergen"})),
            drain(chain.ainvoke({"town": "Bergen"})),
        )

    expected = outcomes()
    with testing.watching(tracer_provider=provider), pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, broken)
        assert outcomes() == expected
    assert our_faults
    our_faults.clear()


def test_a_fault_in_adding_the_nudge_sends_the_call_without(seen, our_faults, monkeypatch):
    monkeypatch.setattr(models, "HumanMessage", broken)
    llm = Scripted(script=lambda body: call("list_rows", page=1))
    with pytest.raises(SessionStopped):
        agent(llm, [list_rows]).invoke(ASK)
    assert our_faults
    assert not any(map(nudged, llm.requests))
    our_faults.clear()


def test_no_content_is_on_any_span(spans):
    @tool
    def look(word: str) -> str:
        """Look a canary up."""
        if len(llm.requests) % 2:
            raise ValueError("canary in an exception")
        return "canary in a result"

    from langgraph.prebuilt import ToolNode

    llm = Scripted(script=lambda body: Say("canary in a reply", [("look", {"word": "canary"})]))
    asked = {"messages": [("system", "canary"), ("user", "canary in a prompt")]}
    with pytest.raises(SessionStopped):
        react(llm, ToolNode([look], handle_tool_errors=True)).invoke(asked)
    with pytest.raises(Exception, match="canary"):
        agent(Scripted(script=lambda body: Say("canary", status=400)), []).invoke(asked)

    assert spans("execute_tool")
    for span in spans():
        assert "canary" not in repr((span.name, dict(span.attributes), span.status.description))
        assert not span.events


@pytest.mark.parametrize("name", ["model astream", "chain astream", "agent astream"])
def test_an_async_stream_still_open_at_shutdown_logs_nothing_more(name, model, provider, caplog):
    model.script = paths.script

    def complaints():
        llm = Scripted(script=paths.script)
        stream = paths.PATHS[name](llm, {})

        async def read_one():
            await anext(stream)

        caplog.clear()
        asyncio.run(read_one())
        return len(caplog.records)

    without = complaints()
    with testing.watching(tracer_provider=provider):
        assert complaints() <= without


def test_a_cancelled_run_ends_every_span(spans, caplog):
    async def main():
        running = asyncio.Event()

        @tool
        async def list_rows(page: int) -> str:
            """List one page of rows."""
            running.set()
            return await asyncio.Future()

        task = asyncio.create_task(agent(Scripted(), [list_rows]).ainvoke(ASK))
        await running.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert [span.attributes.get("error.type") for span in spans()] == [
        None,
        *["CancelledError"] * 2,
    ]
    assert not caplog.records


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def mild(body):
    return "Mild."


def forecast(llm):
    return ChatPromptTemplate([("user", "Weather in {town}?")]) | llm | StrOutputParser()


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("name", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("is_bound", [True, False])
def test_a_patched_method_can_be_copied_and_is_still_watched(copied, name, is_bound, spans):
    llm = Scripted(script=mild)
    chain = forecast(llm)
    method = copied(getattr(chain if is_bound else type(chain), name))
    arguments = ["Bergen"] if is_bound else [chain, "Bergen"]

    assert "".join(drain(method(*arguments))) == "Mild."
    assert len(spans("invoke_workflow")) == 1
    assert len(llm.requests) == (copied is copy.copy or not is_bound)


def test_a_tool_made_of_a_chain_can_be_copied(spans):
    weather = Tool("weather", forecast(Scripted(script=mild)).invoke, "A town's weather.")
    assert weather.model_copy(deep=True).invoke("Bergen") == "Mild."
    assert len(spans("chat")) == 1


def test_nothing_is_patched_after_uninstrument(provider):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import RunnableSequence
    from langchain_core.tools import base
    from langgraph.errors import GraphInterrupt
    from langgraph.pregel import Pregel

    owners = Scripted, BaseChatModel, RunnableSequence, base, base.BaseTool, Pregel, GraphInterrupt

    def wrapped():
        members = [member for owner in owners for member in vars(owner).values()]
        return [member for member in members if isinstance(member, wrapt.FunctionWrapper)]

    with testing.watching(tracer_provider=provider):
        agent(Scripted(script=paths.script), [list_rows]).invoke(ASK)
        assert wrapped()
    assert wrapped() == []


WITHOUT_OPENAI = """
import sys
sys.modules["openai"] = None
from loopfuse.instrumentor import LoopfuseInstrumentor
from loopfuse import process
LoopfuseInstrumentor().instrument()
process.configure(process.Setup())
assert not [name for name in sys.modules if name.startswith(("langchain", "langgraph"))]
from langchain_core.language_models import FakeListChatModel
import langgraph.graph
assert "loopfuse.gate" not in sys.modules
assert FakeListChatModel(responses=["Mild."]).invoke("Weather?").content == "Mild."
assert len(process.runtime().sessions) == 1
"""


def test_the_engine_loads_at_the_first_call_and_needs_no_openai():
    subprocess.run([sys.executable, "-c", WITHOUT_OPENAI], check=True)
