"""An app that takes jobs on its standard input: a session's id, its tool, and how many turns."""

import json
import sys

from openai import OpenAI

import loopfuse
from tests.support.agents import fetch_order, list_rows, outcome, run_agent

client = OpenAI()
for line in sys.stdin:
    session, tool, turns = json.loads(line)
    if tool != "list_rows":
        fetch_order.__name__ = tool
    with loopfuse.session(session):
        chosen = list_rows if tool == "list_rows" else fetch_order
        print(json.dumps(outcome(run_agent, client, chosen, max_turns=turns)), flush=True)
