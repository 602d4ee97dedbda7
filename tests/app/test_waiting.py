import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import loopfuse

RING = [("a", "b"), ("b", "c"), ("c", "a")]


def test_a_ring_of_threads_is_broken_at_one_place(seen):
    finished = {name: threading.Event() for name, _ in RING}

    def agent(name, target):
        try:
            with loopfuse.session(name), loopfuse.waiting_on(target) as wait:
                wait.until(finished[target].is_set)
            return "done"
        except loopfuse.SessionStopped as stop:
            return stop.reason
        finally:
            finished[name].set()

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(agent, *zip(*RING, strict=True))) == ["deadlock", "done", "done"]


def test_agents_of_one_session_are_interrupted_in_their_awaits(seen):
    async def agent(name, target):
        async with loopfuse.waiting_on(target, agent=name):
            await asyncio.Event().wait()

    async def team():
        async with loopfuse.session("team"):
            return await asyncio.gather(*(agent(*pair) for pair in RING), return_exceptions=True)

    assert [stop.reason for stop in asyncio.run(team())] == ["deadlock"] * 3


def test_a_wait_past_its_limit_wakes_a_blocked_thread(seen):
    reply = threading.Event()
    wait = loopfuse.waiting_on("nobody", limit_s=0.01, on_release=reply.set)
    with pytest.raises(loopfuse.SessionStopped, match="deadlock"), wait:
        reply.wait()


def test_a_wait_that_has_ended_is_no_part_of_a_cycle(seen):
    for name, target in RING * 2:
        with loopfuse.session(name), loopfuse.waiting_on(target):
            pass
    seen.assert_no_loop()


def test_the_apps_own_cancellation_stays_a_cancellation(seen):
    async def main():
        async with asyncio.timeout(0.01), loopfuse.waiting_on("b"):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
