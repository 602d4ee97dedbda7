"""An agent whose tool always fails, and whose client is imported only as it is used."""

__lazy_modules__ = ["openai", "tests.support.agents"]  # From Python 3.15.

import json

from openai import OpenAI

from tests.support.agents import outcome, run_agent


def fetch_order(order):
    return "Error: the connection was refused"


print(json.dumps(outcome(run_agent, OpenAI(), fetch_order)))
