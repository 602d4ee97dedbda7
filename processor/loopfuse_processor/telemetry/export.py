"""Where the processor's metrics and log records go: `/metrics`, and OTLP if OTEL_* says where."""

import os
import threading
import time
from collections.abc import Mapping
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from prometheus_client import CollectorRegistry, generate_latest

from loopfuse_core.host import otlp_setting
from loopfuse_processor.settings import SettingsError
from loopfuse_processor.telemetry.metrics import Metrics

VERSION = version("loopfuse")
FLUSH_INTERVAL_S = 0.5
"""The least time between prompt exports, so that a storm of verdicts is not a storm of exports."""
_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


class Telemetry:
    def __init__(self) -> None:
        defaults = {"service.name": "loopfuse-processor", "service.version": VERSION}
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        self._registry = CollectorRegistry()
        scraped = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self._pushed = [PeriodicExportingMetricReader(each) for each in _exporters("metrics")]
        self._meters = MeterProvider(
            [scraped, *self._pushed], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        self._loggers = LoggerProvider(resource, shutdown_on_exit=False)
        for exporter in _exporters("logs"):
            batches = BatchLogRecordProcessor(exporter, schedule_delay_millis=500)
            self._loggers.add_log_record_processor(batches)
        self._logger = self._loggers.get_logger("loopfuse.processor", VERSION)
        self.metrics = Metrics(self._meters.get_meter("loopfuse.processor", VERSION))
        self._scrape_lock = threading.Lock()
        self._flush_wanted = threading.Event()

    def start(self) -> None:
        if self._pushed:
            threading.Thread(target=self._flush_when_asked, name="metrics", daemon=True).start()
            self.flush_soon()  # The zeros go out first, or the first stop would be no increase.

    def flush_soon(self) -> None:
        self._flush_wanted.set()

    def scrape(self) -> bytes:
        with self._scrape_lock:  # Two collections at once would each show both results.
            return generate_latest(self._registry)

    def emit(
        self,
        event: str,
        severity: SeverityNumber,
        body: str,
        attributes: Mapping[str, Any],
        *,
        trace_id: bytes,
        span_id: bytes,
    ) -> None:
        span = trace.SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), is_remote=True)
        self._logger.emit(
            timestamp=time.time_ns(),
            context=trace.set_span_in_context(trace.NonRecordingSpan(span)),
            severity_number=severity,
            severity_text=severity.name,
            body=body,
            attributes=attributes,
            event_name=event,
        )

    def close(self, timeout_s: float) -> None:
        """Export what is left. The exporters retry past any timeout, so they are left behind."""
        closers = [
            threading.Thread(target=provider.shutdown, daemon=True)
            for provider in (self._meters, self._loggers)
        ]
        deadline = time.monotonic() + timeout_s
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join(max(0, deadline - time.monotonic()))

    def _flush_when_asked(self) -> None:
        while self._flush_wanted.wait():
            self._flush_wanted.clear()
            for reader in self._pushed:
                reader.force_flush()
            time.sleep(FLUSH_INTERVAL_S)


def _exporters(signal: str) -> list[Any]:
    """As the SDK would choose them, but none by default: the default endpoint is this process."""
    chosen = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER") or "otlp"
    names = {name.strip() for name in chosen.split(",")} - {"none", "prometheus"}
    if "otlp" in names:
        names.remove("otlp")
        protocol = otlp_setting(signal, "PROTOCOL") or "grpc"
        if otlp_setting(signal, "ENDPOINT"):
            names.add(_EXPORTERS.get(protocol, protocol))
    known = entry_points(group=f"opentelemetry_{signal}_exporter")
    if unknown := names - known.names:
        raise SettingsError(f"OTEL_* asks for {signal} by {unknown.pop()!r}: no such exporter")
    return [known[name].load()() for name in names]
