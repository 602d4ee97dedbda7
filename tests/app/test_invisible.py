"""The app cannot tell that we are there, and a fault of ours does not reach it."""

import asyncio
import gc
import inspect
import itertools
import sys
import threading
from annotationlib import Format

import pytest

import loopfuse
from loopfuse import faults, process, testing
from loopfuse.sessions import links
from loopfuse_core import wire
from tests.support.agents import list_rows, run_agent
from tests.support.model_server import Say

openai = pytest.importorskip("openai")
from tests.app import paths  # noqa: E402


def observed(name, model):
    model.requests, model.headers, model.numbers = [], [], itertools.count(1)
    result = paths.take(name, model.url)
    return repr(result), type(result), model.requests, model.headers


@pytest.mark.parametrize("say", [Say(paths.ANSWER), Say("No.", status=400)], ids=["ok", "error"])
@pytest.mark.parametrize("name", paths.NAMES)
def test_each_path_is_the_same_with_and_without_us(name, say, model, provider, exporter):
    model.script = lambda body: say
    without = observed(name, model)
    with testing.watching(tracer_provider=provider):
        assert observed(name, model) == without

    spans = exporter.get_finished_spans()
    assert len(spans) == len(model.requests) > 0
    for span in spans:
        paid = say.status == 200 or "embeddings" in name
        assert (span.attributes.get(wire.COST_USD, 0) > 0) == paid
        assert ("error.type" in span.attributes) == (not paid or "fails" in name)


def our_functions():
    """Everything that runs under a hook, which is all but the hooks' own few lines."""
    modules = ["ladder", "replies", "spans", "usage", "hooks", "process", "scope", "recent"]
    modules += ["sessions.", "reporting.", "openai.api", "openai.responses", "openai.usage"]
    for name, module in list(sys.modules.items()):
        if not name.startswith(tuple(f"loopfuse.{each}" for each in modules)):
            continue
        owners = [module, *(kind for kind in vars(module).values() if inspect.isclass(kind))]
        for owner in owners:
            for attribute, function in list(vars(owner).items()):
                ours = inspect.isfunction(function) and function.__module__ == module.__name__
                if ours and not hasattr(function, "__wrapped__"):
                    yield owner, attribute


@pytest.mark.parametrize(
    "name",
    ["chat", "chat raw", "chat stream", "responses continued", "async responses stream"],
)
def test_a_fault_anywhere_in_our_code_leaves_the_call_working(name, model, seen, our_faults):
    model.script = lambda body: Say(paths.ANSWER)
    expected = observed(name, model)

    def broken(*args, **kwargs):
        raise ZeroDivisionError

    for owner, attribute in list(our_functions()):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, broken)
            assert observed(name, model) == expected, (owner, attribute)
    assert len(our_faults) > 20
    our_faults.clear()


def test_a_fault_is_logged_once_and_without_its_text(monkeypatch, caplog):
    monkeypatch.undo()
    failing = faults.contained(lambda secret: int(secret))
    assert [failing("canary"), failing("canary")] == [None, None]
    [record] = caplog.records
    assert "ValueError" in record.getMessage()
    assert "canary" not in record.getMessage()


@pytest.mark.parametrize("name", loopfuse.__all__)
def test_the_public_names_can_be_introspected(name):
    """As `help`, autospec and validators do, which evaluate the annotations."""
    public = getattr(loopfuse, name)
    tolerant = inspect.signature(public, annotation_format=Format.FORWARDREF)
    assert inspect.signature(public) == tolerant


def test_usage_is_not_forced_on_a_stream(client, model):
    model.script = lambda body: "Mild."
    chunks = list(client.chat.completions.create(**paths.CHAT, stream=True))
    assert "stream_options" not in model.requests[0]
    assert all(chunk.choices for chunk in chunks)


@pytest.mark.parametrize("leave", ["close", "drop", "drop unread"])
def test_a_stream_left_early_ends_its_span(leave, client, model, spans):
    model.script = lambda body: "A long answer. " * 20
    stream = client.chat.completions.create(**paths.CHAT, stream=True)
    if leave != "drop unread":
        next(stream)
    assert not spans()
    if leave == "close":
        stream.close()
    else:
        del stream
        gc.collect()
    [span] = spans()
    assert span.attributes[wire.USAGE_ESTIMATED]


def test_a_stream_may_be_finished_in_another_task(model, spans, caplog):
    model.script = lambda body: "Mild."

    async def main():
        async with openai.AsyncOpenAI(api_key="none", base_url=model.url) as client:
            stream = await client.chat.completions.create(**paths.CHAT, stream=True)

            async def read():
                return [chunk async for chunk in stream]

            return await asyncio.create_task(read())

    assert asyncio.run(main())
    assert len(spans()) == 1
    assert not caplog.records


def test_a_cancelled_call_ends_its_span(model, spans):
    arrived, let_go = threading.Event(), threading.Event()
    model.script = lambda body: arrived.set() or (let_go.wait(30) and "Late.")

    async def main():
        async with openai.AsyncOpenAI(api_key="none", base_url=model.url) as client:
            task = asyncio.create_task(client.chat.completions.create(**paths.CHAT))
            await asyncio.to_thread(arrived.wait)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    let_go.set()
    assert [span.attributes["error.type"] for span in spans()] == ["CancelledError"]


def test_finished_runs_are_not_kept_for_ever(model, provider, monkeypatch):
    monkeypatch.setattr(links, "MAX_TURNS", 10)
    model.script = lambda body: "Mild."
    client = openai.OpenAI(api_key="none", base_url=model.url)
    with testing.watching(tracer_provider=provider):
        for number in range(40):
            client.responses.create(model="gpt-4o", input=f"Weather on day {number}?")
        gc.collect()
        assert len(process.runtime().sessions) == 10


def test_a_long_run_keeps_only_its_last_turns(client):
    assert run_agent(client, list_rows)
    gc.collect()
    kept = [each for each in gc.get_objects() if type(each) is links.Turn]
    session = process.runtime().sessions.get("shop", kept[-1].session.id)
    assert len([turn for turn in kept if turn.session is session]) <= 2


def test_an_inline_image_does_not_grow_the_span(client, model, spans):
    model.script = lambda body: "A cat."
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2**20}}
    messages = [{"role": "user", "content": [image]}]
    for _ in range(2):
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        messages += [reply.choices[0].message, {"role": "user", "content": [image]}]
    assert [len(span.to_json()) < 3000 for span in spans()] == [True, True]


def test_nothing_is_patched_after_uninstrument(model, provider, exporter):
    model.script = lambda body: "Mild."
    before = vars(openai._base_client.SyncAPIClient)["request"]
    instrumentor = loopfuse.LoopfuseInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    instrumentor.uninstrument()
    paths.take("chat", model.url)
    assert vars(openai._base_client.SyncAPIClient)["request"] is before
    assert not exporter.get_finished_spans()
