"""Each parser that we wrote, as a function of bytes that may raise only what it documents."""

import json
from contextlib import suppress
from unittest import mock

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from loopfuse.openai import chat, responses
from loopfuse_core import wire
from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.keys import Keyring
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.policy import Policy, PolicyError
from loopfuse_core.rules.chant import Chant
from loopfuse_core.timeline import Timeline
from loopfuse_processor.dialects import DialectReader
from loopfuse_processor.otlp_json import parse_traces
from loopfuse_processor.receiver import census
from loopfuse_processor.replay.recordings import _from_history
from tests.dialects import spans
from tests.support import model_server

KEYS = Keyring("fuzz")
READER = StepReader(KEYS.current)
BODY = {"model": "gpt-4o", "stream": True, "stream_options": {"include_usage": True}}


def judge(events, policy=None):
    """Every event must suit the Engine, and survive the wire."""
    engine, events = Engine(policy or Policy()), tuple(events)
    watch = engine.watch("scope", "session", service="a", task_type="a")
    watch.timeline = Timeline()
    verdicts = filter(None, [engine.observe(watch, event) for event in events])
    watch.timeline.marks()
    report = wire.Report(b"", 0, 0, 0, (*events, *verdicts))
    wire.open_report(wire.seal_report(report, KEYS.current), KEYS)


def loop_of(name, arguments, result):
    reply = Message("assistant", result, (ToolCall("id", name, arguments),))
    return [READER.step(reply, [Message("tool", result)], at=1, waited_s=0)] * 10


def on_json(target):
    def of_bytes(data):
        try:
            document = json.loads(data)
        except ValueError, RecursionError:
            return
        target(document)

    return of_bytes


def content(data):
    name, arguments, result = [*data.decode(errors="surrogateescape").split("|", 2), "", ""][:3]
    judge(loop_of(name, arguments, result))
    said, heard = Message("assistant", arguments), Message("user", result)
    judge([READER.step(said, [heard], at=1, waited_s=0)] * 10)
    Chant().feed(result * 50)


def signed(data):
    with suppress(wire.Refused):
        wire.open_report(data, KEYS)
    with suppress(wire.Refused):
        wire.open_order(data, data.decode("latin-1"), KEYS, target="t", now=0)


def protobuf_census(data):
    with suppress(DecodeError), mock.patch.object(census, "MAX_PARTS", 8):
        census.has_too_many_parts(data)


@on_json
def policy(document):
    with suppress(PolicyError):
        parsed = Policy.from_dict(document if isinstance(document, dict) else {})
        in_hello = Policy.from_dict(json.loads(json.dumps(parsed.to_dict())))
        assert in_hello.profile("a", "a", "a").budget == parsed.profile("a", "a", "a").budget
        assert in_hello.to_dict() == parsed.to_dict()
        judge(loop_of("a", "{}", "Error"), parsed)


@on_json
def recorded_run(document):
    try:
        recording = _from_history("line 1", document, READER)
    except ValueError, RecursionError:
        return
    judge(recording.events)


@on_json
def foreign_spans(document):
    try:
        request = parse_traces(document)
    except ValueError:
        return
    reader = DialectReader(READER)
    for source in request.resource_spans:
        list(reader.read(source, now=0))
    for found in reader.flush():
        judge(found.events)


def stream_of(api):
    @on_json
    def read(document):
        reader = api.stream_reader()
        reader.feed([json.dumps(e).encode() for e in document] if type(document) is list else [])
        for message in reader.reply().choices:
            READER.step(message, [], at=1, waited_s=0)

    return read


def _stream_seed(render):
    return render(BODY, model_server.Say("Hello."), [("call_1", "f", '{"a": 1}')], 1)


def _span_seed(dialect):
    source = spans.batch(spans.run(dialect, spans.failing, "chat-1", turns=2))
    document = json_format.MessageToDict(source)
    for number, span in enumerate(document["scopeSpans"][0]["spans"], 1):
        span |= {"traceId": "1" * 32, "spanId": f"{number:016}", "parentSpanId": "f" * 16}
    return {"resourceSpans": [document]}


_CALL = {"id": "c", "function": {"name": "f", "arguments": '{"a": 1}'}}
_TURN = [
    {"role": "assistant", "name": "a", "content": "Try.", "tool_calls": [_CALL], "t": 1},
    {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "Error"}], "t": 2},
]
_POLICY = {
    "mode": "observe",
    "loops": {"repeat": 3, "pause_s": 1.5, "nudge": False},
    "budget": {"turns": 5, "cost_usd": False, "calls_per_tool": 2},
    "tools": {"a": {"repeats": 4, "exempt": False}},
    "transitions": {"tools": {"a": ["b"]}},
    "prices": {"m": {"input": 1, "output": 2}},
    "profiles": {"service": {"a": {"budget": {"turns": 2}}}, "task_type": {"a": {"loops": {}}}},
}

# Each with its seeds, as bytes or as JSON.
TARGETS = {
    "content": (content, [b'f|{"a": [1]}|{"ok": false, "at": "2026-03-09T10:58:00Z"} Error 429']),
    "signed": (
        signed,
        [wire.seal_order(wire.Hello({}), KEYS.current, target="t", now=0)[1].encode()],
    ),
    "census": (protobuf_census, [b"\x0a\x04\x12\x02\x12\x00"]),
    "policy": (policy, [_POLICY]),
    "run": (recorded_run, [{"id": 1, "task_type": "a", "messages": _TURN * 2}]),
    "spans": (
        foreign_spans,
        [*map(_span_seed, (spans.genai, spans.openinference, spans.traceloop))],
    ),
    "chat": (stream_of(chat.CHAT_COMPLETIONS), [_stream_seed(model_server._completion)]),
    "responses": (stream_of(responses.RESPONSES), [_stream_seed(model_server._response)]),
}


def as_bytes(seed):
    return seed if isinstance(seed, bytes) else json.dumps(seed).encode()
