"""Three agents that each wait for the next. One is released, and the others then finish.

opentelemetry-instrument python examples/deadlock.py
"""

import asyncio

import loopfuse

NEEDS = {"planner": "coder", "coder": "reviewer", "reviewer": "planner"}


async def agent(name, finished):
    try:
        async with loopfuse.session(name), loopfuse.waiting_on(NEEDS[name]):
            await finished[NEEDS[name]].wait()
        print(f"{name} finished")
    except loopfuse.SessionStopped as stop:
        print(f"{name} was released: {stop.evidence}")
    finished[name].set()


async def main():
    finished = {name: asyncio.Event() for name in NEEDS}
    await asyncio.gather(*(agent(name, finished) for name in NEEDS))


asyncio.run(main())
