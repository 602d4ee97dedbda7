"""The private, always-on way to the processor.

The SDK holds spans for seconds and samplers drop them, so urgent Reports go out from here as short
spans of their own. The app's thread only queues them.
"""

import atexit
import logging
import threading
from collections import deque
from typing import TYPE_CHECKING

from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopfuse.faults import contained
from loopfuse.reporting import exporters
from loopfuse_core import wire

if TYPE_CHECKING:
    from loopfuse.runtime import Runtime

THREAD_NAME = "loopfuse-uplink"

_MAX_QUEUED = 4096
"""Past this the oldest are dropped. The embedded Engine has seen them all."""
_BATCH = 512
_SOON_S = 0.2
_REST_AFTER_FAILURE_S = 1
_EXIT_WAIT_S = 0.6


class Uplink:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._queue: deque[tuple[wire.Report, trace.SpanContext]] = deque(maxlen=_MAX_QUEUED)
        self._queued, self._hurry, self._closing = (threading.Event() for _ in range(3))
        # Made here: a thread that is still importing at a fork or at exit fails in odd ways.
        self._exporter = exporters.for_processor()
        logging.getLogger(exporters.logger_name(self._exporter)).addFilter(_not_from_uplink)
        self._made = InMemorySpanExporter()
        limits = SpanLimits(max_span_attribute_length=SpanLimits.UNSET)
        provider = TracerProvider(
            sampling.ALWAYS_ON, runtime.resource, shutdown_on_exit=False, span_limits=limits
        )
        provider.add_span_processor(SimpleSpanProcessor(self._made))
        self._tracer = provider.get_tracer(wire.SCOPE_NAME)
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)

    def send(self, report: wire.Report, *, soon: bool) -> None:
        self._queue.append((report, trace.get_current_span().get_span_context()))
        if not soon:
            self._hurry.set()
        if not self._queued.is_set():
            self._queued.set()

    def close(self) -> None:
        atexit.unregister(self._at_exit)
        for event in (self._closing, self._hurry, self._queued):
            event.set()
        self._thread.join(_EXIT_WAIT_S)

    def abandon(self) -> None:
        atexit.unregister(self._at_exit)

    @contained
    def _at_exit(self) -> None:
        if not exporters.local_collector_is_closed():
            self.close()
        if self._thread.is_alive():
            exporters.give_up_on_local_collector(self._runtime.setup.tracer_provider)

    @contained
    def _run(self) -> None:
        with suppress_instrumentation():
            while not self._closing.is_set():
                self._queued.wait()
                self._hurry.wait(_SOON_S)
                self._hurry.clear()
                self._queued.clear()
                self._drain()
            self._drain()
            self._exporter.export([])  # So that a receiver that hangs is noticed at exit.
        self._exporter.shutdown()

    @contained
    def _drain(self) -> None:
        while self._queue and not self._runtime.is_inherited:
            self._made.clear()
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), _BATCH))]
            for report, parent in batch:
                self._make_span(report, parent)
            spans = self._made.get_finished_spans()
            if self._exporter.export(spans) is not SpanExportResult.SUCCESS:
                self._closing.wait(_REST_AFTER_FAILURE_S)
                return

    @contained
    def _make_span(self, report: wire.Report, parent: trace.SpanContext) -> None:
        sealed = wire.seal_report(report, self._runtime.keys.current)
        self._tracer.start_span(
            wire.REPORT,
            trace.set_span_in_context(trace.NonRecordingSpan(parent), context.Context()),
            attributes={wire.SESSION_ID: report.origin().session, wire.REPORT: sealed},
        ).end()


def _not_from_uplink(record: logging.LogRecord) -> bool:
    # Running with no processor is normal. The app's own exporter still reports its failures.
    return record.threadName != THREAD_NAME
