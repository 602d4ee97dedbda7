import asyncio

import pytest

agents = pytest.importorskip("agents")


@pytest.fixture(autouse=True)
def nothing_is_uploaded():
    """The SDK's tracing stays on, with nowhere to go."""
    agents.set_trace_processors([])


@pytest.fixture(autouse=True)
def loop_for_run_sync():
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    yield
    loop.close()
    asyncio.set_event_loop(None)
