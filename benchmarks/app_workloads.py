"""The calls that `app.py` times. The client is stubbed below the point where anyone patches it."""

import base64
import functools
import itertools
import json
import random
from types import SimpleNamespace

import httpx2
import openai
from openai._base_client import SyncAPIClient
from openai.resources.chat.completions import completions
from openai.types.chat import ChatCompletion, ChatCompletionChunk

RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmf", k=RANDOM.randint(2, 9))) for _ in range(5000)]
NUMBERS = itertools.count()
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
RUN_TURNS = 100

answers = []
"""What the stub returns next, last first. Prepared outside the timed part."""


def stub_client():
    SyncAPIClient.request = lambda *args, **kwargs: answers.pop()
    completions.maybe_transform = lambda body, kind: {
        name: value for name, value in body.items() if type(value) is not openai.Omit
    }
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


def first_turns(client):
    replies = [{"role": "assistant", "content": prose(200)} for _ in range(RUN_TURNS)]
    return calls(client, [opening() for _ in replies], replies)


def agent(client, *, messages=None, turns=RUN_TURNS, result=lambda: None, query=None):
    """A healthy agent's turns, each with a new result. `messages` holds the history at one size."""
    start, held = opening(), (messages or 2) - 2
    history = [message for _ in range(held // 2) for message in exchange()]
    requests, replies = [], []
    for _ in range(turns):
        requests.append(start + (history[-held:] if messages else history))
        history += exchange(result(), query)
        replies.append(history[-2])
    return calls(client, requests, replies)


def stuck_agent(client):
    return agent(client, turns=12, result=lambda: "Error: no such index", query="orders")


def image():
    url = "data:image/png;base64," + base64.b64encode(RANDOM.randbytes(750_000)).decode()
    return [{"type": "image_url", "image_url": {"url": url}}]


def streams(client):
    """Real Streams over real SSE bytes. Only building each chunk's model is skipped."""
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
    chunks = iter([ChatCompletionChunk(**event) for events in made for event in events])
    client._process_response_data = lambda **_: next(chunks)
    answers[:] = [stream_of(client, events) for events in reversed(made)]
    requests = [opening() for _ in made]

    def run():
        for messages in requests:
            for _ in client.chat.completions.create(model="gpt-4o", messages=messages, stream=True):
                pass

    return run, len(requests)


def stream_of(client, events):
    body = [f"data: {data}\n\n".encode() for data in [*map(json.dumps, events), "[DONE]"]]
    response = httpx2.Response(200, content=iter(body), request=httpx2.Request("POST", "http://m"))
    return openai.Stream(cast_to=ChatCompletionChunk, response=response, client=client)


def scripted_model():
    """A provider with no client, and a function that gives it a reply to return."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        model: str = "gpt-4o"
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **_):
            return ChatResult(generations=[ChatGeneration(message=answers.pop())])

    def reply(is_last):
        wanted = [{"name": "search", "args": {"query": prose(40)}, "id": f"call_{next(NUMBERS)}"}]
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        return AIMessage(prose(80), tool_calls=[] if is_last else wanted, usage_metadata=usage)

    return Scripted(), reply


def chat_openai():
    from langchain_openai import ChatOpenAI

    def reply(is_last):
        message = {"role": "assistant"} if is_last else exchange()[0]
        parsed = completion(message | {"content": prose(80)})
        return SimpleNamespace(parse=lambda: parsed)

    return ChatOpenAI(model="gpt-4o", api_key="none"), reply


@functools.cache
def built_agent(provider):
    """Once, as in an app. With it comes the list from which its tool answers."""
    from langchain.agents import create_agent

    def search(query: str) -> str:
        """Search."""
        return results.pop()

    (model, reply), results = provider(), []
    return create_agent(model, [search]), reply, results


def langchain_agent(provider):
    prompts = [prose(200) for _ in range(5)]
    graph, reply, results = built_agent(provider)
    answers[:] = [reply(is_last=not step) for _ in prompts for step in range(10)]
    results[:] = [prose(500) for _ in answers]

    def run():
        for prompt in prompts:
            graph.invoke({"messages": [("user", prompt)]})

    return run, len(prompts)


OPENAI = {
    "2 messages": first_turns,
    "40 messages": lambda client: agent(client, messages=40),
    "400 messages": lambda client: agent(client, messages=400, turns=30),
    "200-chunk stream": streams,
    "100-turn run, a call": agent,
    "1 MB result": lambda client: agent(client, messages=4, turns=8, result=lambda: prose(10**6)),
    "1 MB image": lambda client: agent(client, messages=4, turns=8, result=image),
}
LANGCHAIN = {
    "10-step LangChain agent, ChatOpenAI": lambda _: langchain_agent(chat_openai),
    "10-step LangChain agent, scripted model": lambda _: langchain_agent(scripted_model),
}
