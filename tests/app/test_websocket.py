import asyncio
import json
import threading

import pytest

import loopfuse
from loopfuse_core import wire
from tests.app.test_sessions import output_for
from tests.support.model_server import nudged

openai = pytest.importorskip("openai")
if not hasattr(pytest.importorskip("openai.resources.responses").Responses, "connect"):
    pytest.skip("this client has no WebSocket mode", allow_module_level=True)


@pytest.fixture
def options(model):
    from websockets.sync.server import serve

    def answer(socket):
        for message in socket:
            for event in model.answer("/responses", json.loads(message) | {"stream": True})[1]:
                socket.send(json.dumps(event))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1"
        yield {"api_key": "none", "base_url": model.url, "websocket_base_url": url}


def following(event):
    return {"input": [output_for(event.response)], "previous_response_id": event.response.id}


def loop(options):
    with openai.OpenAI(**options).responses.connect() as connection:
        request = {"input": "Go."}
        for _ in range(20):
            connection.response.create(model="gpt-4o", **request)
            request = following(next(e for e in connection if e.type == "response.completed"))


async def loop_async(options):
    async with openai.AsyncOpenAI(**options).responses.connect() as connection:
        request = {"input": "Go."}
        for _ in range(20):
            await connection.response.create(model="gpt-4o", **request)
            while (event := await connection.recv()).type != "response.completed":
                pass
            request = following(event)


@pytest.mark.parametrize("agent", [loop, lambda options: asyncio.run(loop_async(options))])
def test_a_loop_on_a_websocket_is_priced_nudged_and_refused(agent, options, model, spans):
    with pytest.raises(loopfuse.SessionStopped):
        agent(options)
    assert any(map(nudged, model.requests))
    costs = [span.attributes[wire.COST_USD] for span in spans("chat")]
    assert costs == pytest.approx([0.0035] * len(model.requests))
