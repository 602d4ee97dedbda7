"""The stock OTLP exporters, as the uplink needs them."""

import os
import socket
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.trace.export import SpanExporter

from loopfuse_core.host import otlp_setting

TIMEOUT_S = 1
_CONNECT_S = 0.2
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def for_processor() -> SpanExporter:
    """To LOOPFUSE_PROCESSOR over gRPC, or else wherever the OTEL_* settings send spans."""
    address = os.environ.get("LOOPFUSE_PROCESSOR", "").strip()
    if not address and _is_http():
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

        return http.OTLPSpanExporter(timeout=TIMEOUT_S)

    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

    if not address:
        return grpc.OTLPSpanExporter(timeout=TIMEOUT_S)
    # Headers of our own, or it would send the processor the key to the app's tracing backend.
    token = os.environ.get("LOOPFUSE_RECEIVER_TOKEN", "").strip()
    headers = {"authorization": f"Bearer {token}"} if token else {"loopfuse-direct": "1"}
    insecure = not address.startswith("https://")
    return grpc.OTLPSpanExporter(address, insecure, headers=headers, timeout=TIMEOUT_S)


def logger_name(exporter: SpanExporter) -> str:
    module = type(exporter).__module__
    return module.replace("grpc.trace_exporter", "grpc.exporter")


def local_collector_is_closed() -> bool:
    if not (address := _local_collector()):
        return False
    try:
        socket.create_connection(address, _CONNECT_S).close()
    except OSError:
        return True
    return False


def give_up_on_local_collector(provider: trace.TracerProvider | None) -> None:
    """At exit, or the app's exporter would retry our spans there for ten seconds.

    A remote endpoint may only be slow, so it keeps the time that the app gave it.
    """
    silent = _local_collector()
    pipeline = getattr(provider or trace.get_tracer_provider(), "_active_span_processor", None)
    for processor in getattr(pipeline, "_span_processors", ()):
        # An app may have built an exporter of its own, to somewhere that does answer.
        exporter = getattr(processor, "span_exporter", None)
        if exporter and _address(getattr(exporter, "_endpoint", "")) == silent:
            exporter.shutdown()


def _local_collector() -> tuple[str, int] | None:
    """Where both the app's spans and ours go, if that is on this machine."""
    usual = "localhost:4318" if _is_http() else "localhost:4317"
    host, port = _address(otlp_setting("traces", "ENDPOINT") or usual)
    is_shared = not os.environ.get("LOOPFUSE_PROCESSOR")
    return (host, port) if is_shared and port and host in _LOOPBACK else None


def _address(endpoint: str) -> tuple[str, int]:
    parts = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
    return parts.hostname or "", parts.port or 0


def _is_http() -> bool:
    return otlp_setting("traces", "PROTOCOL").startswith("http")
