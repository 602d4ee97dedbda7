"""OTLP over gRPC and HTTP, good and bad."""

import base64
import gzip
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from loopfuse_core import wire
from loopfuse_core.keys import Keyring
from tests.processor.traffic import (
    ENV,
    KEYS,
    Writer,
    carrying,
    export,
    failing_turns,
    foreign_loop,
    healthy_turns,
    request,
    span,
    spend,
)
from tests.support.processor import running_processor, wait_until

PROTOBUF, JSON = "application/x-protobuf", "application/json"
LIMIT = 4 * 2**20


def as_json(message):
    document = MessageToDict(message)
    for each in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        each |= {name: base64.b64decode(each[name]).hex() for name in ("traceId", "spanId")}
    return json.dumps(document).encode()


def post(processor, body, kind=PROTOBUF, path="/v1/traces", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return processor.api.post(path, content=body, headers={"Content-Type": kind, **headers})


def call(processor, body, service="trace.v1.Trace", **options):
    with grpc.insecure_channel(processor.grpc) as channel:
        method = channel.unary_unary(f"/opentelemetry.proto.collector.{service}Service/Export")
        return method(body, timeout=60, **options)


@pytest.mark.parametrize("kind", [PROTOBUF, JSON])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_loop_is_stopped_over_http(processor, app, kind, encoding):
    message = request([carrying(app.writer().report(*failing_turns()))])
    body = as_json(message) if kind == JSON else message.SerializeToString()
    body = gzip.compress(body) if encoding == "gzip" else body
    answer = post(processor, body, kind, content_encoding=encoding)
    assert (answer.status_code, answer.headers["content-type"]) == (200, kind)
    app.wait_for(wire.Stop)


def test_a_loop_is_stopped_over_compressed_grpc(processor, app):
    message = request([carrying(app.writer().report(*failing_turns()))])
    export(processor, message, compression=grpc.Compression.Gzip)
    app.wait_for(wire.Stop)


def test_empty_requests_metrics_and_logs_are_accepted(processor):
    for service in ("trace.v1.Trace", "metrics.v1.Metrics", "logs.v1.Logs"):
        assert call(processor, b"", service) == b""
    for path in ("/v1/traces", "/v1/metrics", "/v1/logs"):
        assert post(processor, b"", path=path).status_code == 200
        assert post(processor, b"{}", JSON, path).json() == {}
    assert "metrics and logs sent here are accepted and discarded" in processor.output


def test_health_is_served_both_ways(processor):
    assert processor.api.get("/healthz").status_code == 200
    with grpc.insecure_channel(processor.grpc) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == answer.SERVING


def test_forged_spans_are_counted_and_cost_the_batch_nothing(processor, app, other_app, rise):
    causes = ("unknown_key", "bad_signature", "malformed", "too_large")
    dropped = [rise("loopfuse_spans_dropped_total", reason=cause) for cause in causes]
    forged = other_app.writer().report(*failing_turns())
    spans = [
        carrying(forged, Keyring("a guess").current),
        span({wire.REPORT: wire.seal_report(forged, KEYS.current)[:-8]}),
        span({wire.REPORT: "?A"}),
        carrying(other_app.writer("s" * 1_025).report(*failing_turns())),
        carrying(app.writer("s" * 1_024).report(*failing_turns())),
    ]
    answer = export(processor, request(spans)).partial_success
    assert answer.rejected_spans == 4
    assert "LOOPFUSE_SECRET" in answer.error_message
    assert [count() for count in dropped] == [1, 1, 1, 1]
    assert processor.get("status")["key_mismatches"] >= 1
    app.wait_for(wire.Stop)
    assert not other_app.posts


@pytest.mark.parametrize(
    ("body", "kind", "encoding", "status"),
    [
        (b"\xff\xff\xff", PROTOBUF, "identity", 400),
        (b"not gzip", PROTOBUF, "gzip", 400),
        (gzip.compress(b"cut short" * 99)[:-9], PROTOBUF, "gzip", 400),
        (b"", PROTOBUF, "br", 400),
        (b"{", JSON, "identity", 400),
        (b"[" * 100_000, JSON, "identity", 400),
        (b'{"resourceSpans": 3}', JSON, "identity", 400),
        (b"", "text/plain", "identity", 415),
        (bytes(LIMIT + 1), PROTOBUF, "identity", 413),
        (gzip.compress(bytes(LIMIT)) * 500, PROTOBUF, "gzip", 413),
        (b"\n\0" * 500_001, PROTOBUF, "identity", 413),
        (b"\n\x04\x12\x02\x12\0" * 170_000, PROTOBUF, "identity", 413),
        (b"\n\xff" * 600_000, PROTOBUF, "identity", 400),
        (b"[" * 1_000_001, JSON, "identity", 413),
        (b" " * (LIMIT // 4 + 1), JSON, "identity", 413),
    ],
    ids=lambda value: None if isinstance(value, str | int) else f"{len(value)}B",
)
def test_a_bad_request_is_refused_with_its_cause(processor, rise, body, kind, encoding, status):
    refused = rise("loopfuse_exports_refused_total")
    answer = post(processor, body, kind, content_encoding=encoding)
    assert answer.status_code == status
    assert (
        Status.FromString(answer.content).message if kind == PROTOBUF else answer.json()["message"]
    )
    assert refused() == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [(b"\xff\xff\xff", "INVALID_ARGUMENT"), (bytes(LIMIT + 1), "RESOURCE_EXHAUSTED")],
    ids=["malformed", "large once decompressed"],
)
def test_a_bad_grpc_request_is_refused(processor, body, code):
    with pytest.raises(grpc.RpcError) as refusal:
        call(processor, body, compression=grpc.Compression.Gzip)
    assert refusal.value.code().name == code


def test_a_report_is_found_wherever_it_is_among_the_attributes(processor, app):
    sealed = wire.seal_report(app.writer().report(*failing_turns()), KEYS.current)
    others = {f"a{n}": wire.REPORT for n in range(3)}
    spans = [span(others), span({"first": 1, wire.REPORT: sealed, **others})]
    assert not export(processor, request(spans)).HasField("partial_success")
    app.wait_for(wire.Stop)


def test_a_span_that_is_not_protobuf_is_rejected_alone(processor):
    body = request([carrying(Writer().report()), span({"gen_ai.x": 1})]).SerializeToString()
    broken = body.replace(b"\x2a\x04chat", b"\x2f\x04chat", 1)
    answer = ExportTraceServiceResponse.FromString(call(processor, broken))
    assert answer.partial_success.rejected_spans == 1


def test_overload_is_pushed_back_and_an_urgent_report_gets_past_it(app):
    def send_much(_):
        try:
            call(processor, much)
        except grpc.RpcError as error:
            return error

    turns = healthy_turns(20)
    much = request([carrying(Writer().report(*turns)) for _ in range(300)]).SerializeToString()
    assert len(much) > 2**20
    with running_processor("--max-backlog-mib", 1, env=ENV) as processor:
        with ThreadPoolExecutor(8) as pool:
            sending = pool.map(send_much, range(8))
            export(processor, request([carrying(app.writer().report(*failing_turns()))]))
            refusals = list(filter(None, sending))
        assert {refusal.code() for refusal in refusals} == {grpc.StatusCode.UNAVAILABLE}
        details = Status.FromString(
            dict(refusals[0].trailing_metadata())["grpc-status-details-bin"]
        )
        assert RetryInfo.FromString(details.details[0].value).retry_delay.seconds == 1
        assert processor.metric("loopfuse_exports_refused_total", reason="overload") == len(
            refusals
        )
        app.wait_for(wire.Stop)
        assert send_much(0) is None


def test_foreign_spans_raise_an_alert_and_touch_no_signed_session(processor, app, webhook):
    signed, signer = app.writer(), {"service.name": "shop", "service.instance.id": "signer"}
    export(processor, request([carrying(signed.report(spend()))], resource=signer))
    doubled, stranger = secrets.token_hex(8), signer | {"service.instance.id": "stranger"}
    export(processor, request(foreign_loop(doubled), "other", signer))
    export(processor, request(foreign_loop(signed.session), "other", stranger))
    (incident,) = wait_until(lambda: processor.incidents(session=signed.session))
    assert (incident["summary"]["signed"], incident["verdict"]["enforced"]) == (False, False)
    wait_until(lambda: any(incident["id"].encode() in body for _, body in webhook.posts))
    summary = processor.get("session", id=signed.session)["summary"]
    assert (summary["signed"], summary["turns"], summary["stop"]) == (True, 1, None)
    assert processor.api.get("/api/session", params={"id": doubled}).status_code == 404
    assert not app.got(wire.Stop)
    stored = processor.get(f"incidents/{incident['id']}")
    assert "canary" not in str((stored, webhook.posts, processor.output))
