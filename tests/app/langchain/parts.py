"""Agents, tools and a provider that needs no client, for every supported LangChain."""

import asyncio
import inspect
import itertools
import json
import warnings
from typing import Any

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from tests.support import agents
from tests.support.model_server import Say, by_tools

ASK = {"messages": [("user", agents.PROMPT)]}
USAGE = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}

_ids = itertools.count()


class Rejected(Exception):
    status_code = 400


class Scripted(BaseChatModel):
    """A provider other than OpenAI. It takes the model server's scripts."""

    script: Any = by_tools
    model: str = "claude-sonnet-4-5"
    usage: Any = USAGE
    requests: list = Field(default_factory=list)
    pieces_sent: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def _get_ls_params(self, stop=None, **kwargs):
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": "anthropic"}

    def _get_llm_string(self, stop=None, **kwargs):
        return self.model

    def __repr_args__(self):
        return [("model", self.model)]

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def answer(self, messages, options):
        body = {"messages": convert_to_openai_messages(messages), "tools": options.get("tools", [])}
        self.requests.append(body)
        say = self.script(body)
        say = Say(say) if isinstance(say, str) else say
        if say.status != 200:
            raise Rejected(say.text)
        calls = [{"id": f"c{next(_ids)}", "name": name, "args": args} for name, args in say.calls]
        return say, calls

    def _generate(self, messages, stop=None, run_manager=None, **options):
        say, calls = self.answer(messages, options)
        message = AIMessage(say.text or "", tool_calls=calls, usage_metadata=self.usage)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        say, calls = self.answer(messages, options)
        for start in range(0, len(say.text or ""), say.piece):
            self.pieces_sent.append(start)
            yield ChatGenerationChunk(message=AIMessageChunk(say.text[start : start + say.piece]))
        pieces = [each | {"args": json.dumps(each["args"]), "index": None} for each in calls]
        last = AIMessageChunk("", tool_call_chunks=pieces, usage_metadata=self.usage)
        yield ChatGenerationChunk(message=last)


def chat_openai(url):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI
    # The default client is shared, and its connections would outlive each test's event loop.
    own = pytest.importorskip("openai").DefaultAsyncHttpxClient(verify=False)
    options = {"max_retries": 0, "stream_usage": True, "http_async_client": own}
    return chat(model="gpt-4o", api_key="none", base_url=url, **options)


@tool
def fetch_order(order: str) -> str:
    """Fetch one order."""
    return agents.fetch_order(order)


@tool
def list_rows(page: int) -> str:
    """List one page of rows."""
    return agents.list_rows(page)


def react(llm, tools, **options):
    """LangGraph's prebuilt agent."""
    from langgraph.prebuilt import create_react_agent

    with warnings.catch_warnings(action="ignore"):
        return create_react_agent(llm, tools, **options).with_config(recursion_limit=200)


def agent(llm, tools, **options):
    import langchain.agents

    return langchain.agents.create_agent(llm, tools, **options)


def thread(id="t-1", **more):
    return {"configurable": {"thread_id": id}, "recursion_limit": 200, **more}


def drain(result):
    """The value of a call, or the items of a stream, whether sync or async."""

    async def awaited():
        value = await result if inspect.isawaitable(result) else result
        return [item async for item in value] if hasattr(value, "__aiter__") else value

    if inspect.isawaitable(result) or hasattr(result, "__aiter__"):
        return asyncio.run(awaited())
    return list(result) if hasattr(result, "__next__") else result


def unanswered(messages):
    asked = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
    return asked - {getattr(message, "tool_call_id", None) for message in messages}


def attribute(spans, name):
    return [span.attributes.get(name) for span in spans]
