"""A stateless service: it is given a session and its history, and takes one turn."""

import json
import os
import sys

from openai import OpenAI

import loopfuse
from tests.support.agents import fetch_order, list_rows, outcome, run_agent

client = OpenAI()
TOOLS = {"fetch_order": fetch_order, "list_rows": list_rows}


def take_turn(job):
    messages = job["messages"]
    with loopfuse.session(job["session"]):
        result = outcome(run_agent, client, TOOLS[job["tool"]], messages, max_turns=1)
    plain = [each if isinstance(each, dict) else each.to_dict() for each in messages]
    return result | {"messages": plain, "pid": os.getpid()}


def wsgi(environ, start_response):
    job = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(take_turn(job)).encode()]


if os.environ.get("CALL_BEFORE_FORK"):
    with OpenAI() as warm_up:
        run_agent(warm_up, list_rows, max_turns=1)

if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(take_turn(json.loads(line))), flush=True)
