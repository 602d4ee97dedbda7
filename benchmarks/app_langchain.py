"""LangChain runs for `app.py`. Agents and chains are built once, as in an app."""

import asyncio
import functools
import json
from types import SimpleNamespace

from app_openai import NUMBERS, answers, completion, exchange, prose
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}


class Scripted(BaseChatModel):
    """A provider with no client."""

    model: str = "gpt-4o"
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=answers.pop())])

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=answers.pop())])


class Streaming(Scripted):
    def _stream(self, messages, stop=None, run_manager=None, **_):
        yield from answers.pop()


def wanted(is_last):
    call = {"name": "search", "args": {"query": prose(40)}, "id": f"call_{next(NUMBERS)}"}
    return [] if is_last else [call]


def scripted_model():
    """A model, and a function that gives it a reply to return."""

    def reply(is_last):
        return AIMessage(prose(80), tool_calls=wanted(is_last), usage_metadata=USAGE)

    return Scripted(), reply


def streaming_model():
    def reply(is_last, chunks=20):
        calls = [call | {"args": json.dumps(call["args"]), "index": 0} for call in wanted(is_last)]
        pieces = [AIMessageChunk(prose(5) + " ") for _ in range(chunks - 1)]
        pieces.append(AIMessageChunk("", tool_call_chunks=calls, usage_metadata=USAGE))
        return [ChatGenerationChunk(message=piece) for piece in pieces]

    return Streaming(), reply


def chat_openai():
    def reply(is_last):
        message = {"role": "assistant"} if is_last else exchange()[0]
        parsed = completion(message | {"content": prose(80)})
        return SimpleNamespace(parse=lambda: parsed)

    return ChatOpenAI(model="gpt-4o", api_key="none"), reply


@functools.cache
def built_agent(provider):
    """With it comes the list from which its tool answers."""

    def search(query: str) -> str:
        """Search."""
        return results.pop()

    (model, reply), results = provider(), []
    return create_agent(model, [search]), reply, results


def invoke(graph, request):
    graph.invoke(request)


def invoke_async(graph, request):
    asyncio.run(graph.ainvoke(request))


def stream_tokens(graph, request):
    list(graph.stream(request, stream_mode="messages"))


def agent(provider, *, by=invoke, steps=10, runs=5):
    prompts = [prose(200) for _ in range(runs)]
    graph, reply, results = built_agent(provider)
    answers[:] = [reply(is_last=not step) for _ in prompts for step in range(steps)]
    results[:] = [prose(500) for _ in answers]

    def run():
        for prompt in prompts:
            by(graph, {"messages": [("user", prompt)]})

    return run, runs


@functools.cache
def built_chain():
    model, reply = streaming_model()
    prompt = ChatPromptTemplate([("system", prose(400)), ("user", "{question}")])
    return prompt | model | StrOutputParser(), reply


def streamed_chain(_):
    questions = [{"question": prose(200)} for _ in range(10)]
    chain, reply = built_chain()
    answers[:] = [reply(is_last=True, chunks=200) for _ in questions]

    def run():
        for question in questions:
            list(chain.stream(question))

    return run, len(questions)


WORKLOADS = {
    "10-step LangChain agent, ChatOpenAI": lambda _: agent(chat_openai),
    "10-step LangChain agent, scripted model": lambda _: agent(scripted_model),
    "10-step LangChain agent, async": lambda _: agent(scripted_model, by=invoke_async),
    "10-step LangChain agent, tokens streamed": lambda _: agent(streaming_model, by=stream_tokens),
    "50-step LangChain agent": lambda _: agent(scripted_model, steps=50, runs=1),
    "LangChain chain, 200-chunk stream": streamed_chain,
}
