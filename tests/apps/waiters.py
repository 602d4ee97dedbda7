"""Agents that each wait for another's file. Arguments: a folder, then `waiter:target` pairs."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loopfuse
from tests.support.agents import outcome

folder = Path(sys.argv[1])


def agent(name, target):
    try:
        with loopfuse.session(name), loopfuse.waiting_on(target) as wait:
            wait.until((folder / target).exists)
        return "done"
    finally:
        (folder / name).touch()


with ThreadPoolExecutor() as pool:
    print(json.dumps(list(pool.map(lambda pair: outcome(agent, *pair.split(":")), sys.argv[2:]))))
