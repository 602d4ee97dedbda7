"""The app's side of the wire, under a test's control: Reports going out, and Orders coming in."""

import itertools
import json
import os
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from loopfuse_core import wire
from loopfuse_core.history import StepReader
from loopfuse_core.keys import Keyring
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.step import Opening, Spend
from loopfuse_core.verdict import Action, Evidence, Verdict
from tests.support.processor import wait_until

SECRET = "a secret for the processor's tests"
KEYS = Keyring(SECRET)
ENV = {"LOOPFUSE_SECRET": SECRET}
LOOP_TURNS = 14
NOT_FOUND = "Error 404: no such order"
OUTAGE = "Error 503: service unavailable"

_reader = StepReader(KEYS.current)
_pages = itertools.count()


def step(tool, arguments, result, *, at=None, id=0):
    reply = Message("assistant", calls=(ToolCall("c", tool, arguments),))
    answer = Message("tool", result, call_id="c")
    return _reader.step(reply, [answer], at=at or time.time(), waited_s=0, id=id)


def spend(cost_usd=0.01, *, at=None):
    return Spend(at or time.time(), 0, 0, 100, 10, cost_usd)


def failing_turns(count=LOOP_TURNS, *, at=None, tool="fetch_order", result=NOT_FOUND):
    turn = (spend(at=at), step(tool, {"order": "A-1"}, result, at=at))
    return [*turn] * count


def healthy_turns(count, *, at=None, tool="list_rows"):
    events = []
    for page in itertools.islice(_pages, count):
        rows = "\n".join(f"customer {page * 7 + row} owes {page * 31 + row}" for row in range(7))
        events += [spend(at=at), step(tool, {"page": page}, rows, at=at)]
    return events


def opening(at=None):
    return Opening(at or time.time(), sure=True)


def own_stop(rule="chant", *, at=None):
    return Verdict(at or time.time(), Action.STOP, rule, 1, Evidence("It said one thing again."))


class Writer:
    """One process's part in one session."""

    def __init__(self, endpoint="", session=None, *, scope="shop", service="shop"):
        self.endpoint, self.scope, self.service = endpoint, scope, service
        self.session = session or secrets.token_hex(8)
        self.id, self.run, self.seq = secrets.randbits(63), 0, 0

    def report(self, *events, urgent=False):
        self.run += sum(isinstance(event, Opening) for event in events)
        first, self.seq = self.seq, self.seq + len(events)
        origin = wire.Origin(self.scope, self.session, self.service, "", self.endpoint, self.id)
        return wire.Report(origin.pack(), self.run, first, first if urgent else 0, events)


def pairs(values):
    kinds = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def span(attributes, name="chat"):
    ids = {"trace_id": os.urandom(16), "span_id": os.urandom(8)}
    times = {"start_time_unix_nano": time.time_ns(), "end_time_unix_nano": time.time_ns()}
    return Span(name=name, attributes=pairs(attributes), **ids, **times)


def carrying(report, key=KEYS.current):
    return span({wire.REPORT: wire.seal_report(report, key)})


def request(spans, scope=wire.SCOPE_NAME, resource=None):
    source = {
        "resource": {"attributes": pairs(resource or {"service.name": "shop"})},
        "scope_spans": [{"scope": {"name": scope}, "spans": spans}],
    }
    return ExportTraceServiceRequest(resource_spans=[source])


def export(processor, message, **options):
    with grpc.insecure_channel(processor.grpc) as channel:
        return TraceServiceStub(channel).Export(message, timeout=30, **options)


def send(processor, *reports):
    """When this returns, the processor has judged them."""
    answer = export(processor, request(list(map(carrying, reports))))
    assert not answer.HasField("partial_success"), answer


class Listener(ThreadingHTTPServer):
    """Keeps each POST, and answers with the next of `statuses`, or else 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.statuses = [], []

    def answer(self, headers, body):
        self.posts.append((headers, body))
        return (self.statuses.pop(0) if self.statuses else 200), b""


class KillSwitch(Listener):
    """`orders` has those whose signature held, and that were acknowledged."""

    def __init__(self, keys=KEYS, clock_ahead_s=0):
        super().__init__()
        self.endpoint = f"127.0.0.1:{self.server_port}/{secrets.token_hex(4)}"
        self.keys, self.clock_ahead_s, self.orders = keys, clock_ahead_s, []

    def writer(self, session=None, **names):
        return Writer(self.endpoint, session, **names)

    def got(self, kind, session=None):
        found = [order for order in self.orders if isinstance(order, kind)]
        return [order for order in found if session is None or order.session == session]

    def wait_for(self, kind, session=None):
        return wait_until(lambda: self.got(kind, session))[-1]

    def answer(self, headers, body):
        status, _ = super().answer(headers, body)
        signature = headers[wire.SIGNATURE_HEADER]
        try:
            order = wire.open_order(
                body, signature, self.keys, target=self.endpoint, now=time.time()
            )
        except wire.Refused as refused:
            return 401, refused.cause.encode()
        if status == 200:
            self.orders.append(order)
        return status, msgspec.json.encode(wire.Greeting("0.0", ("openai",)))


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = self.server.answer(self.headers, body)
        self.send_response_only(status)
        now = time.time() + getattr(self.server, "clock_ahead_s", 0)
        self.send_header("Date", self.date_time_string(now))
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def foreign_loop(session):
    """One failing call again and again, as any emitter of the GenAI conventions shows it."""
    history, spans = [{"role": "user", "parts": [{"type": "text", "content": "a canary"}]}], []
    for turn in range(LOOP_TURNS):
        call = {
            "type": "tool_call",
            "id": f"c{turn}",
            "name": "fetch",
            "arguments": {"a": "canary"},
        }
        reply = {"role": "assistant", "parts": [call]}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": session,
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([reply]),
        }
        spans.append(span(attributes))
        spans[-1].trace_id = spans[0].trace_id
        result = {"type": "tool_call_response", "id": call["id"], "response": f"{NOT_FOUND} canary"}
        history += [reply, {"role": "tool", "parts": [result]}]
    return spans
