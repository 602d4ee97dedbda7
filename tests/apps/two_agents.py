"""A looping agent and, in the next thread and with the same prompt, one that pages."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

from tests.support.agents import fetch_order, list_rows, outcome, run_agent

if skew_s := float(os.environ.get("CLOCK_SKEW_S", 0)):
    true_time = time.time
    time.time = lambda: true_time() + skew_s

client = OpenAI()
with ThreadPoolExecutor() as pool:
    looping = pool.submit(outcome, run_agent, client, fetch_order)
    paging = pool.submit(outcome, run_agent, client, list_rows)
print(json.dumps({"looping": looping.result(), "paging": paging.result()}))
