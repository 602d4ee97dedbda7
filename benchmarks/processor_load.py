"""Export requests like a busy fleet's, made ahead of time so that sending them costs little."""

import itertools
import random
import string
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from msgspec.structs import replace
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from loopfuse_core import wire
from loopfuse_processor.receiver import schema
from tests.processor import traffic

BATCH_SPANS = 512
"""The SDK's default."""
RUN_TURNS = 100
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

_SESSION = {wire.SESSION_ID: "0123456789abcdef", "gen_ai.conversation.id": "0123456789abcdef"}
_REQUEST = _SESSION | {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.agent.name": "support",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.request.temperature": 0.2,
    "server.address": "api.openai.com",
    "server.port": 443,
}
_RESPONSE = {
    "gen_ai.response.id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT",
    "gen_ai.response.model": "gpt-4o-2024-08-06",
    "gen_ai.response.finish_reasons": "tool_calls",
    "gen_ai.usage.cache_read.input_tokens": 4096,
    "gen_ai.usage.input_tokens": 5120,
    "gen_ai.usage.output_tokens": 64,
    wire.COST_USD: 0.0083,
}
_TOOL = _SESSION | {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "search_orders",
    "gen_ai.tool.call.id": "call_62136355aB8c3dE9fG0h1iJ2",
    "gen_ai.tool.type": "function",
    "gen_ai.agent.name": "support",
}
_HTTP = {
    "http.request.method": "GET",
    "http.route": "/orders/{id}",
    "http.response.status_code": 200,
    "http.response.body.size": 1832,
    "url.scheme": "https",
    "url.path": "/orders/8412",
    "url.query": "expand=lines",
    "server.address": "shop.example",
    "server.port": 443,
    "client.address": "192.0.2.41",
    "client.port": 50214,
    "network.peer.address": "192.0.2.41",
    "network.protocol.version": "1.1",
    "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64)",
    "thread.id": 14,
    "thread.name": "worker-3",
    "code.function.name": "shop.views.order",
}
_BEFORE_REPORT, _TOOL_SPAN, _HTTP_SPAN = (
    traffic.span(each).SerializeToString() for each in (_REQUEST, _TOOL, _HTTP)
)
_AFTER_REPORT = Span(attributes=traffic.pairs(_RESPONSE)).SerializeToString()
_RESOURCE = Resource(attributes=traffic.pairs({"service.name": "shop"})).SerializeToString()


def _good_steps(count=1_000):
    """Calls of eight tools, each with about 1.5 KB of result that no other has."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(5_000)]

    def text(length):
        return " ".join(chance.choices(words, k=length))

    return [
        traffic.step(f"tool_{n % 8}", {"query": text(5)}, "\n".join(text(9) for _ in range(24)))
        for n in range(count)
    ]


_STEPS = _good_steps()


class Fleet:
    """Healthy sessions that take turns. Each model span has a Step and a Spend to be judged."""

    def __init__(self, sessions, endpoint="", *, lifetime_turns=None):
        self._endpoint, self._lifetime_turns = endpoint, lifetime_turns
        self._writers = [traffic.Writer(endpoint) for _ in range(sessions)]
        self._turns = itertools.count()

    def batch(self, *, tool_spans=False, others_each=0):
        """One request, with `others_each` spans that are not GenAI for each of ours."""
        ours = []
        while len(ours) < BATCH_SPANS // (1 + others_each):
            ours += [self._model_span(), _TOOL_SPAN] if tool_spans else [self._model_span()]
        scopes = [
            {"scope": {"name": "http"}, "spans": [_HTTP_SPAN] * (BATCH_SPANS - len(ours))},
            {"scope": {"name": wire.SCOPE_NAME}, "spans": ours},
        ]
        source = {"resource": _RESOURCE, "scope_spans": scopes}
        return schema.Request(resource_spans=[source]).SerializeToString()

    def batches(self, spans, **mix):
        return [self.batch(**mix) for _ in range(-(-spans // BATCH_SPANS))]

    def sealed(self):
        turn, index = divmod(next(self._turns), len(self._writers))
        if self._lifetime_turns and (turn + index) % self._lifetime_turns == 0:
            self._writers[index] = traffic.Writer(self._endpoint)
        now, writer = time.time(), self._writers[index]
        step = replace(_STEPS[(index + turn) % len(_STEPS)], at=now, id=random.getrandbits(64))
        before = step if (turn + index) % RUN_TURNS else traffic.opening(now)
        report = writer.report(before, traffic.spend(1e-6, at=now))
        return wire.seal_report(report, traffic.KEYS.current)

    def _model_span(self):
        report = schema.Span(attributes={wire.REPORT: {"string_value": self.sealed().encode()}})
        return _BEFORE_REPORT + report.SerializeToString() + _AFTER_REPORT  # Joined, they merge.


def send_all(address, batches):
    """One after another, as the SDK does."""
    with grpc.insecure_channel(address) as channel:
        for batch in batches:
            assert channel.unary_unary(EXPORT)(batch, timeout=60) == b""


def offer(address, batches, spans_per_s):
    """Send at a set rate whatever the answers. Returns each request's status and seconds."""

    def send(batch):
        began = time.monotonic()
        try:
            export(batch, timeout=30)
        except grpc.RpcError as error:
            return error.code(), time.monotonic() - began
        return grpc.StatusCode.OK, time.monotonic() - began

    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(200) as pool:
        export, began, sent = channel.unary_unary(EXPORT), time.monotonic(), []
        for index, batch in enumerate(batches):
            time.sleep(max(0, began + index * BATCH_SPANS / spans_per_s - time.monotonic()))
            sent.append(pool.submit(send, batch))
        return [each.result() for each in sent]
