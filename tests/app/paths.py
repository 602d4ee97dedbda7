"""Every way to call a model through the OpenAI client. Each returns all that the app can see."""

import asyncio
import ssl

import openai
from pydantic import BaseModel

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Weather?"}]}
RESPONSES = {"model": "gpt-4o", "input": "Weather?"}
ANSWER = '{"city": "Oslo"}'


class Place(BaseModel):
    city: str


class Forecast(BaseModel):
    degrees: int


def _raw(response):
    parsed = response.parse()
    content = list(parsed) if isinstance(parsed, openai.Stream) else parsed
    return type(response), response.headers["x-request-id"], content


def _streaming(manager, read):
    with manager as response:
        return type(response), response.status_code, read(response)


def _stream(stream):
    with stream as entered:
        return type(stream), entered is stream, stream.response.status_code, next(stream), *stream


def _helper(manager, final):
    with manager as stream:
        return [event.type for event in stream], getattr(stream, final)()


def _chat(client):
    # Older clients keep `parse` and `stream` under `beta`.
    completions = client.chat.completions
    return completions if hasattr(completions, "parse") else client.beta.chat.completions


def _continued(client):
    first = client.responses.create(**RESPONSES)
    return client.responses.create(**RESPONSES, previous_response_id=first.id)


SYNC = {
    "chat": lambda c: c.chat.completions.create(**CHAT),
    "chat parse": lambda c: _chat(c).parse(**CHAT, response_format=Place),
    "chat parse that fails": lambda c: _chat(c).parse(**CHAT, response_format=Forecast),
    "chat stream": lambda c: _stream(c.chat.completions.create(**CHAT, stream=True)),
    "chat stream helper": lambda c: _helper(_chat(c).stream(**CHAT), "get_final_completion"),
    "chat raw": lambda c: _raw(c.chat.completions.with_raw_response.create(**CHAT)),
    "chat raw stream": lambda c: _raw(
        c.chat.completions.with_raw_response.create(**CHAT, stream=True)
    ),
    "chat streaming response": lambda c: _streaming(
        c.chat.completions.with_streaming_response.create(**CHAT), lambda r: r.parse()
    ),
    "chat streaming lines": lambda c: _streaming(
        c.chat.completions.with_streaming_response.create(**CHAT, stream=True),
        lambda r: list(r.iter_lines()),
    ),
    "chat from a generator": lambda c: c.chat.completions.create(
        model="gpt-4o", messages=(message for message in CHAT["messages"])
    ),
    "chat with markers": lambda c: c.chat.completions.create(
        **CHAT, temperature=openai.NOT_GIVEN, tools=getattr(openai, "omit", openai.NOT_GIVEN)
    ),
    "chat with extra body": lambda c: c.chat.completions.create(**CHAT, extra_body={"top_k": 3}),
    "responses": lambda c: c.responses.create(**RESPONSES),
    "responses parse": lambda c: c.responses.parse(**RESPONSES, text_format=Place),
    "responses stream": lambda c: _stream(c.responses.create(**RESPONSES, stream=True)),
    "responses stream helper": lambda c: _helper(
        c.responses.stream(**RESPONSES), "get_final_response"
    ),
    "responses raw": lambda c: _raw(c.responses.with_raw_response.create(**RESPONSES)),
    "responses streaming response": lambda c: _streaming(
        c.responses.with_streaming_response.create(**RESPONSES), lambda r: r.json()
    ),
    "responses continued": _continued,
    "embeddings": lambda c: c.embeddings.create(model="text-embedding-3-small", input=["a", "b"]),
}


async def _stream_async(opening):
    async with await opening as stream:
        return type(stream), await anext(stream), [chunk async for chunk in stream]


async def _helper_async(manager, final):
    async with manager as stream:
        return [event.type async for event in stream], await getattr(stream, final)()


async def _raw_async(opening):
    response = await opening
    return type(response), response.headers["x-request-id"], response.parse()


async def _streaming_async(manager):
    async with manager as response:
        return type(response), await response.parse()


ASYNC = {
    "async chat": lambda c: c.chat.completions.create(**CHAT),
    "async chat parse": lambda c: _chat(c).parse(**CHAT, response_format=Place),
    "async chat stream": lambda c: _stream_async(c.chat.completions.create(**CHAT, stream=True)),
    "async chat stream helper": lambda c: _helper_async(
        _chat(c).stream(**CHAT), "get_final_completion"
    ),
    "async chat raw": lambda c: _raw_async(c.chat.completions.with_raw_response.create(**CHAT)),
    "async chat streaming response": lambda c: _streaming_async(
        c.chat.completions.with_streaming_response.create(**CHAT)
    ),
    "async responses": lambda c: c.responses.create(**RESPONSES),
    "async responses stream": lambda c: _stream_async(c.responses.create(**RESPONSES, stream=True)),
    "async responses stream helper": lambda c: _helper_async(
        c.responses.stream(**RESPONSES), "get_final_response"
    ),
    "async embeddings": lambda c: c.embeddings.create(model="text-embedding-3-small", input="a"),
}

NAMES = [*SYNC, *ASYNC, "azure"]
_TLS = ssl.create_default_context()


def take(name, url):
    """What the path returns, or the type and text of what it raises."""
    try:
        if name in ASYNC:
            return asyncio.run(_take_async(name, url))
        options = {"api_key": "none", "max_retries": 0}
        options["http_client"] = openai.DefaultHttpxClient(verify=_TLS)
        if name == "azure":
            client = openai.AzureOpenAI(azure_endpoint=url, api_version="2024-10-21", **options)
        else:
            client = openai.OpenAI(base_url=url, **options)
        with client:
            return SYNC.get(name, SYNC["chat"])(client)
    except Exception as error:
        return type(error), str(error)


async def _take_async(name, url):
    http = openai.DefaultAsyncHttpxClient(verify=_TLS)
    async with openai.AsyncOpenAI(
        api_key="none", base_url=url, max_retries=0, http_client=http
    ) as client:
        return await ASYNC[name](client)
