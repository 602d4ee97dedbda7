"""One model call: its span, its cost and its stream."""

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.language_models.llms import LLM
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import GenerationChunk
from langgraph.graph import START, MessagesState, StateGraph

from loopfuse import SessionStopped, scope
from loopfuse.langchain import messages
from tests.app.langchain.parts import ASK, Scripted, agent, attribute, drain, fetch_order, list_rows
from tests.support.model_server import ModelServer, Say, call

pytestmark = pytest.mark.usefixtures("seen")

CHANT = "I will check the order again and then report back to you. " * 400
SONNET = {"prices": {"claude-sonnet-4-5": {"input": 3, "output": 15, "cached_input": 0.3}}}


@pytest.mark.parametrize("policy", [SONNET])
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_usage_of_another_provider(way, spans):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 100,
        "total_tokens": 1100,
        "input_token_details": {"cache_read": 800},
        "output_token_details": {"reasoning": 60},
    }
    drain(getattr(Scripted(script=lambda body: "Mild.", usage=usage), way)("Weather?"))
    [span] = spans()
    assert span.name == "chat claude-sonnet-4-5"
    assert span.attributes["gen_ai.provider.name"] == "anthropic"
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 800
    assert span.attributes["gen_ai.usage.reasoning.output_tokens"] == 60
    cost = (200 * 3 + 800 * 0.3 + 100 * 15) / 1e6
    assert span.attributes["loopfuse.cost.usd"] == pytest.approx(cost)


@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_langchain_over_openai_costs_what_the_client_alone_does(way, llm, client, model, spans):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    usage["prompt_tokens_details"] = {"cached_tokens": 800}
    model.script = lambda body: Say("Mild.", usage=usage)
    drain(getattr(llm, way)("Weather?"))
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi."}])
    cost = (200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6
    assert attribute(spans(), "loopfuse.cost.usd") == pytest.approx([cost, cost])
    assert attribute(spans(), "server.address") == ["127.0.0.1"] * 2


def test_the_server_is_read_anew_when_a_models_clients_are_pointed_elsewhere(llm, model, spans):
    with ModelServer() as other:
        for server in (model, other):
            llm.root_client.base_url = llm.root_async_client.base_url = server.url
            llm.invoke("Weather?")
    assert attribute(spans(), "server.port") == [model.server_port, other.server_port]


def test_missing_usage_is_estimated_and_marked(spans):
    Scripted(script=lambda body: "Mild.", usage=None).invoke("Weather?")
    [span] = spans()
    assert span.attributes["loopfuse.usage.estimated"]
    assert span.attributes["loopfuse.cost.usd"] > 0


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_cache_hit_is_not_charged(way, spans):
    llm = Scripted(script=lambda body: "Mild.", cache=InMemoryCache())
    for _ in range(2):
        drain(getattr(llm, way)("Weather?"))
    paid, free = attribute(spans(), "loopfuse.cost.usd")
    assert (len(llm.requests), paid > 0, free) == (1, True, 0)


def test_a_loop_that_is_served_from_the_cache_is_stopped_too():
    llm = Scripted(script=lambda body: "Not yet.", cache=InMemoryCache())
    graph = StateGraph(MessagesState).add_node("ask", lambda state: llm.invoke("Ready?") and None)
    with pytest.raises(SessionStopped):
        graph.add_edge(START, "ask").add_edge("ask", "ask").compile().invoke(ASK)


def test_a_model_that_wraps_another_is_counted_once(llm, model, spans):
    class Router(Scripted):
        def _generate(self, messages, stop=None, run_manager=None, **options):
            result = llm.generate([messages])
            return type(super()._generate(messages))(generations=result.generations[0])

    model.script = lambda body: "Mild."
    Router().invoke("Weather?")
    assert attribute(spans(), "gen_ai.response.model") == ["gpt-4o"]


STREAMS = {
    "stream": lambda llm: llm.stream("Go on."),
    "astream": lambda llm: llm.astream("Go on."),
    "in a graph": lambda llm: agent(llm, []).stream(ASK, stream_mode="messages"),
    "astream_events": lambda llm: agent(llm, []).astream_events(ASK, version="v2"),
}


@pytest.mark.parametrize("way", STREAMS)
def test_a_chant_is_cut_while_it_runs_and_is_paid_for(way, spans):
    llm = Scripted(script=lambda body: Say(CHANT, piece=40))
    with pytest.raises(SessionStopped, match="chant"):
        drain(STREAMS[way](llm))
    assert llm.pieces_sent[-1] < len(CHANT) / 2
    [span] = spans("chat")
    assert span.attributes["error.type"] == "SessionStopped"
    assert span.attributes["loopfuse.cost.usd"] > 0


def test_a_chant_is_cut_over_http(llm, model):
    model.script = lambda body: Say(CHANT, piece=40)
    with pytest.raises(SessionStopped, match="chant"):
        drain(llm.astream("Go on."))


def test_a_stream_read_through_a_subclass_is_heard_once(monkeypatch):
    class Sub(Scripted):
        def _stream(self, *args, **kwargs):
            yield from super()._stream(*args, **kwargs)

    heard = []
    monkeypatch.setattr("loopfuse.gate.ModelCall.hear", lambda self, text: heard.append(text))
    for kind in (Scripted, Sub):
        drain(kind(script=lambda body: Say("x" * 400, piece=400)).stream("Go on."))
    assert heard == ["x" * 400] * 2


def test_a_stream_left_early_ends_its_span_and_leaks_nothing(spans):
    chunks = Scripted(script=lambda body: "A long answer. " * 9).stream("Go on.")
    next(chunks)
    assert (scope.open_call.get(), spans()) == (None, [])
    del chunks
    [span] = spans()
    assert span.attributes["loopfuse.usage.estimated"]
    assert "error.type" not in span.attributes


def test_an_async_stream_left_early_ends_its_span(llm, model, spans):
    model.script = lambda body: "A long answer. " * 9

    async def read_one():
        async for _ in llm.astream("Go on."):
            break

    drain(read_one())
    assert len(spans()) == 1


class Native(Scripted):
    def _stream_chat_model_events(self, messages, stop=None, run_manager=None, **options):
        say, calls = self.answer(messages, options)
        yield {"event": "message-start", "role": "ai", "id": f"m-{len(self.requests)}"}
        for index, each in enumerate(calls):
            block = {"type": "tool_call", **each}
            yield {"event": "content-block-finish", "index": index, "content": block}
        for start in range(0, len(say.text or ""), 40):
            delta = {"type": "text-delta", "text": say.text[start : start + 40]}
            yield {"event": "content-block-delta", "index": 0, "delta": delta}
        yield {"event": "message-finish", "usage": self.usage}


@pytest.mark.skipif(not hasattr(BaseChatModel, "_iter_v2_events"), reason="an older LangChain")
@pytest.mark.filterwarnings("ignore")
def test_a_model_that_speaks_the_event_protocol(spans):
    stream = Native(script=lambda body: "Mild.").stream_events("Weather?", version="v3")
    assert "".join(stream.text) == "Mild."
    assert attribute(spans(), "gen_ai.usage.input_tokens") == [1000]
    with pytest.raises(SessionStopped, match="chant"):
        _ = Native(script=lambda body: CHANT).stream_events("Go on.", version="v3").output
    looping = agent(Native(script=lambda body: call("list_rows", page=1)), [list_rows])
    with pytest.raises(SessionStopped, match="list_rows"):
        _ = looping.stream_events(ASK, version="v3").output


class Completing(LLM):
    @property
    def _llm_type(self):
        return "completing"

    def _call(self, prompt, stop=None, run_manager=None, **options):
        return "I should look it up.\nAction: fetch_order\nAction Input: A-1"

    def _stream(self, prompt, stop=None, run_manager=None, **options):
        yield GenerationChunk(text=self._call(prompt))


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_a_plain_llm(way, spans):
    drain(getattr(Completing(), way)("Weather?"))
    FakeListLLM(responses=["Mild."]).invoke("Weather?")
    assert attribute(spans(), "gen_ai.operation.name") == ["text_completion"] * 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_the_classic_agent_executor(way, spans):
    from langchain_core.prompts import PromptTemplate

    classic = pytest.importorskip("langchain_classic.agents")
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input}\n{agent_scratchpad}")
    executor = classic.AgentExecutor(
        agent=classic.create_react_agent(Completing(), [fetch_order], prompt),
        tools=[fetch_order],
        max_iterations=30,
    )
    with pytest.raises(SessionStopped):
        drain(getattr(executor, way)({"input": "Find A-1."}))
    assert len(spans("invoke_agent")) == 1


def test_openai_embeddings_are_counted_by_the_client(model, spans):
    embeddings = pytest.importorskip("langchain_openai").OpenAIEmbeddings(
        api_key="none", base_url=model.url, check_embedding_ctx_length=False
    )
    embeddings.embed_query("Weather?")
    assert attribute(spans("embeddings"), "gen_ai.usage.input_tokens") == [5000]


def test_a_long_history_is_read_only_at_its_end(monkeypatch):
    read, reader = [], messages.read_message
    monkeypatch.setattr(messages, "read_message", lambda raw: read.append(raw) or reader(raw))
    history = [kind(f"Line {n}.") for n in range(200) for kind in (AIMessage, HumanMessage)]
    Scripted(script=lambda body: "Mild.").invoke(history)
    assert len(read) < 10


def test_what_varies_by_itself_is_left_out_of_a_message():
    def reply(signature):
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature}
        return messages.read_message(AIMessage([thinking, {"type": "text", "text": "Done."}]))

    def picture(id, data):
        block = {"type": "image", "base64": data, "id": id}
        return messages.read_message(ToolMessage([block], tool_call_id="c"))

    assert reply("a") == reply("b")
    assert picture("a", "AAAA") == picture("b", "AAAA") != picture("a", "BBBB")
