"""An agent whose tool always raises. The argument, if any, goes in its prompt and exception."""

import json
import sys

from openai import OpenAI

import loopfuse
from tests.support.agents import outcome, run_agent

words = " ".join(sys.argv[1:])


@loopfuse.tool
def fetch_order(order):
    raise ConnectionError(words)


def tool(order):
    try:
        return fetch_order(order)
    except ConnectionError as error:
        return f"Error: {error}"


prompt = [{"role": "user", "content": f"Find my order. {words}"}]
print(json.dumps(outcome(run_agent, OpenAI(), tool, prompt)))
