"""OpenAI calls for `app.py`. The client is stubbed below the point where anyone patches it."""

import asyncio
import base64
import itertools
import json
import random

import httpx2
import openai
from openai._base_client import AsyncAPIClient, SyncAPIClient
from openai._models import construct_type
from openai.resources import embeddings
from openai.resources.chat.completions import completions
from openai.resources.responses import responses
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmf", k=RANDOM.randint(2, 9))) for _ in range(5000)]
NUMBERS = itertools.count()
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
RUN_TURNS = 100

answers = []
"""What the stub returns next, last first. Prepared outside the timed part."""


def stub_client():
    def transform(body, kind):
        return {name: value for name, value in body.items() if type(value) is not openai.Omit}

    async def transform_async(body, kind):
        return transform(body, kind)

    async def request_async(*args, **kwargs):
        return answers.pop()

    SyncAPIClient.request = lambda *args, **kwargs: answers.pop()
    AsyncAPIClient.request = request_async
    for resource in (completions, responses, embeddings):
        resource.maybe_transform, resource.async_maybe_transform = transform, transform_async
    return openai.OpenAI(api_key="none")


def prose(characters):
    return " ".join(RANDOM.choices(WORDS, k=characters // 6 + 1))[:characters]


def completion(message):
    reason = "tool_calls" if message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return ChatCompletion(**head("chat.completion"), choices=[choice], usage=USAGE)


def head(kind):
    return {"id": f"chatcmpl-{next(NUMBERS)}", "object": kind, "created": 1, "model": "gpt-4o"}


def opening():
    return [{"role": "system", "content": prose(400)}, {"role": "user", "content": prose(200)}]


def exchange(result=None, query=None):
    id = f"call_{next(NUMBERS):024}"
    function = {"name": "search", "arguments": json.dumps({"query": query or prose(40)})}
    calls = [{"id": id, "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": id, "content": result or prose(500)},
    ]


def calls(client, requests, replies):
    answers[:] = map(completion, reversed(replies))

    def run():
        for messages in requests:
            client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)

    return run, len(requests)


def async_calls(client, requests, replies):
    answers[:] = map(completion, reversed(replies))
    create = openai.AsyncOpenAI(api_key="none").chat.completions.create

    async def run():
        for messages in requests:
            await create(model="gpt-4o", messages=messages, tools=TOOLS)

    return lambda: asyncio.run(run()), len(requests)


def item(message):
    """A chat message as the Responses API has it."""
    if message["role"] == "tool":
        call_id, output = message["tool_call_id"], message["content"]
        return {"type": "function_call_output", "call_id": call_id, "output": output}
    if calls := message.get("tool_calls"):
        return {"type": "function_call", "call_id": calls[0]["id"], **calls[0]["function"]}
    return message


def response(output):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    return head("response") | {"status": "completed", "output": [output], "usage": usage}


def response_calls(client, requests, replies):
    answers[:] = [Response.construct(**response(item(reply))) for reply in reversed(replies)]
    inputs = [list(map(item, messages)) for messages in requests]
    tools = [{"type": "function", **TOOLS[0]["function"]}]

    def run():
        for items in inputs:
            client.responses.create(model="gpt-4o", input=items, tools=tools)

    return run, len(inputs)


def embedding_calls(client):
    data = [{"object": "embedding", "index": n, "embedding": [0.5] * 256} for n in range(20)]
    reply = {"object": "list", "model": "text-embedding-3-small", "data": data, "usage": USAGE}
    batches = [[prose(500) for _ in data] for _ in range(RUN_TURNS)]
    answers[:] = [CreateEmbeddingResponse(**reply)] * len(batches)

    def run():
        for texts in batches:
            client.embeddings.create(model=reply["model"], input=texts, encoding_format="float")

    return run, len(batches)


def first_turns(client):
    replies = [{"role": "assistant", "content": prose(200)} for _ in range(RUN_TURNS)]
    return calls(client, [opening() for _ in replies], replies)


def agent(client, *, messages=None, turns=RUN_TURNS, result=lambda: None, query=None, by=calls):
    """A healthy agent's turns, each with a new result. `messages` holds the history at one size."""
    start, held = opening(), (messages or 2) - 2
    history = [message for _ in range(held // 2) for message in exchange()]
    requests, replies = [], []
    for _ in range(turns):
        requests.append(start + (history[-held:] if messages else history))
        history += exchange(result(), query)
        replies.append(history[-2])
    return by(client, requests, replies)


def stuck_agent(client):
    return agent(client, turns=12, result=lambda: "Error: no such index", query="orders")


def records():
    """What an API gives: JSON with ids, times and numbers, all of which prose lacks."""
    rows = [
        {
            "id": f"{RANDOM.getrandbits(64):x}",
            "updated": f"2026-03-09T10:{RANDOM.randint(10, 59)}:{RANDOM.randint(10, 59)}Z",
            "price": round(RANDOM.uniform(1, 500), 2),
            "title": prose(60),
        }
        for _ in range(25)
    ]
    return json.dumps({"request_id": f"req_{RANDOM.getrandbits(64):x}", "items": rows})


def image():
    url = "data:image/png;base64," + base64.b64encode(RANDOM.randbytes(750_000)).decode()
    return [{"type": "image_url", "image_url": {"url": url}}]


def streams(client):
    made = []
    for _ in range(RUN_TURNS):
        shared = head("chat.completion.chunk")
        choices = [
            {"index": 0, "delta": {"content": f"{w} "}} for w in RANDOM.choices(WORDS, k=198)
        ]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        events = [shared | {"choices": [choice]} for choice in choices]
        events.append(shared | {"choices": [], "usage": USAGE})
        made.append(events)
    serve_streams(client, made, lambda event: ChatCompletionChunk(**event))
    requests = [opening() for _ in made]

    def run():
        for messages in requests:
            for _ in client.chat.completions.create(model="gpt-4o", messages=messages, stream=True):
                pass

    return run, len(requests)


def response_streams(client):
    made = []
    for _ in range(RUN_TURNS):
        words = [f"{word} " for word in RANDOM.choices(WORDS, k=198)]
        content = [{"type": "output_text", "text": "".join(words), "annotations": []}]
        whole = response({"type": "message", "role": "assistant", "content": content})
        place = {"item_id": f"msg_{next(NUMBERS)}", "output_index": 0, "content_index": 0}
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        events += [{"type": "response.output_text.delta", "delta": w, **place} for w in words]
        made.append([*events, {"type": "response.completed", "response": whole}])
    serve_streams(
        client, made, lambda event: construct_type(type_=ResponseStreamEvent, value=event)
    )
    requests = [opening() for _ in made]

    def run():
        for items in requests:
            for _ in client.responses.create(model="gpt-4o", input=items, stream=True):
                pass

    return run, len(requests)


def serve_streams(client, streams, build):
    """Real Streams over real SSE bytes. Only building each event's model is skipped."""
    built = iter([build(event) for events in streams for event in events])
    client._process_response_data = lambda **_: next(built)
    answers[:] = [stream_of(client, events) for events in reversed(streams)]


def stream_of(client, events):
    body = [f"data: {data}\n\n".encode() for data in [*map(json.dumps, events), "[DONE]"]]
    response = httpx2.Response(200, content=iter(body), request=httpx2.Request("POST", "http://m"))
    return openai.Stream(cast_to=object, response=response, client=client)


WORKLOADS = {
    "2 messages": first_turns,
    "40 messages": lambda client: agent(client, messages=40),
    "400 messages": lambda client: agent(client, messages=400, turns=30),
    "200-chunk stream": streams,
    "100-turn run, a call": agent,
    "1 MB result": lambda client: agent(client, messages=4, turns=8, result=lambda: prose(10**6)),
    "1 MB image": lambda client: agent(client, messages=4, turns=8, result=image),
    "40 messages, async": lambda client: agent(client, messages=40, by=async_calls),
    "40 messages, 4 KB JSON results": lambda client: agent(client, messages=40, result=records),
    "Responses, 40 items": lambda client: agent(client, messages=40, by=response_calls),
    "Responses, 200-event stream": response_streams,
    "Embeddings of 20 texts": embedding_calls,
}
