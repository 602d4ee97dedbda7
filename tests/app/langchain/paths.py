"""Every way to call a model, a tool, a chain or a graph, for comparing with and without us."""

import inspect
import re

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableParallel

from tests.app.langchain.parts import ASK, agent, chat_openai, drain, list_rows
from tests.support.model_server import call, tool_names, tool_results

ANSWER = "Mild, with some rain."
_RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+")


def script(body):
    return call("list_rows", page=1) if tool_names(body) and not tool_results(body) else ANSWER


def chain(llm):
    return ChatPromptTemplate([("user", "Weather in {town}?")]) | llm | StrOutputParser()


def v3(runnable, method, *arguments):
    if not hasattr(BaseChatModel, "_iter_v2_events"):
        pytest.skip("this LangChain has no content-block protocol")
    return getattr(runnable, method)(*arguments, version="v3")


async def v3_async(llm, config):
    return await (await v3(llm, "astream_events", "Weather?", config))


async def event_names(runnable, given, config):
    events = runnable.astream_events(given, config, version="v2")
    return [(event["event"], event["name"]) async for event in events]


def _each_method(name, build, given):
    def path(method):
        many = "batch" in method
        return lambda llm, config: getattr(build(llm), method)([given] if many else given, config)

    methods = ("invoke", "ainvoke", "stream", "astream", "batch", "abatch")
    return {f"{name} {method}": path(method) for method in methods} | {
        f"{name} events": lambda llm, config: event_names(build(llm), given, config)
    }


def _responses(llm):
    return llm.model_copy(update={"use_responses_api": True})


PATHS = {
    **_each_method("model", lambda llm: llm, "Weather?"),
    **_each_method("responses", _responses, "Weather?"),
    **_each_method("chain", chain, {"town": "Bergen"}),
    **_each_method("agent", lambda llm: agent(llm, [list_rows]), ASK),
    "model v3": lambda llm, config: v3(llm, "stream_events", "Weather?", config).output,
    "model v3 async": v3_async,
    "agent v3": lambda llm, config: (
        v3(agent(llm, [list_rows]), "stream_events", ASK, config).output
    ),
    "agent tokens": lambda llm, config: (
        message
        for message, _ in agent(llm, [list_rows]).stream(ASK, config, stream_mode="messages")
    ),
    "parallel": lambda llm, config: RunnableParallel(said=llm).invoke("Weather?", config),
    "lambda": lambda llm, config: RunnableLambda(lambda x: llm.invoke(x)).stream("Hi.", config),
    "fallbacks": lambda llm, config: chain(llm).with_fallbacks([]).invoke({"town": "Oslo"}, config),
}


class Callbacks(BaseCallbackHandler):
    """What the app's own handler hears."""

    run_inline = True

    def __init__(self):
        self.heard = []

    def __getattribute__(self, name):
        if name.startswith("on_"):
            return lambda *args, **kwargs: self.heard.append(name)
        return super().__getattribute__(name)


def take(name, url):
    """All that the app can see of one path."""
    llm, callbacks = chat_openai(url), Callbacks()
    try:
        returned = PATHS[name](llm, {"callbacks": [callbacks]})
        kinds = inspect.isgenerator, inspect.isasyncgen, inspect.iscoroutine
        outcome = [kind(returned) for kind in kinds], drain(returned)
    except Exception as error:
        outcome = type(error), str(error)
    return _RANDOM.sub("", repr(outcome)), sorted(callbacks.heard)
