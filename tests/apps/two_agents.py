"""A looping agent and, in the next thread and with the same prompt, one that pages."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

from tests.support.agents import fetch_order, list_rows, outcome, run_agent

if skew_s := float(os.environ.get("CLOCK_SKEW_S", 0)):
    true_time = time.time

    def skewed_time():
        # gRPC's native code compares its deadlines with the true clock.
        return true_time() + skew_s * (
            not sys._getframe(1).f_globals["__name__"].startswith("grpc")
        )

    time.time = skewed_time

client = OpenAI()
with ThreadPoolExecutor() as pool:
    looping = pool.submit(outcome, run_agent, client, fetch_order)
    paging = pool.submit(outcome, run_agent, client, list_rows)
print(json.dumps({"looping": looping.result(), "paging": paging.result()}))
