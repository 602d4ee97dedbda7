"""A looping agent behind retries and, beside it with the same prompt, one that pages."""

import asyncio
import json

from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from loopfuse import SessionStopped
from tests.support.agents import PROMPT, fetch_order, list_rows, stop_as_json


def agent(function):
    function.__doc__ = "Look it up."
    return create_agent(
        "openai:gpt-4o",
        [function],
        middleware=[ModelRetryMiddleware()],
        checkpointer=InMemorySaver(),
    )


async def ask(graph, thread, words):
    try:
        config = {"configurable": {"thread_id": thread}}
        state = await graph.ainvoke({"messages": [("user", words)]}, config)
    except SessionStopped as stop:
        return stop_as_json(stop)
    return {"answer": state["messages"][-1].content}


async def main():
    stuck = agent(fetch_order)
    looping, paging = await asyncio.gather(
        ask(stuck, "looping", PROMPT), ask(agent(list_rows), "paging", PROMPT)
    )
    return {
        "looping": looping,
        "paging": paging,
        "then": await ask(stuck, "looping", "Never mind."),
    }


print(json.dumps(asyncio.run(main())))
