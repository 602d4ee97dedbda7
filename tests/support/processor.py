"""A real `loopfuse serve` process, and a real OTLP/gRPC receiver, for tests and benchmarks."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import httpx
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from prometheus_client.parser import text_string_to_metric_families

LOOPFUSE = str(Path(sys.executable).with_name("loopfuse"))
_READY = re.compile(r"loopfuse is ready: grpc=(\S+) http=(\S+)\n")


def wait_until(condition, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.01)
    return value


class RunningProcessor:
    """`grpc` is `host:port`, `otlp` the same as a URL, and `http` the URL of everything else."""

    def __init__(self, process, log, token):
        self.process, self.pid, self.token, self._log = process, process.pid, token, log
        wait_until(lambda: _READY.search(self.output) or process.poll() is not None, 90)
        ready = _READY.search(self.output)
        assert ready, f"loopfuse serve ended with {process.returncode}:\n{self.output}"
        self.grpc, self.http = ready.groups()
        self.otlp = f"http://{self.grpc}"
        headers = {"Authorization": f"Bearer {token}"}
        self.api = httpx.Client(base_url=self.http, headers=headers, trust_env=False, timeout=30)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def get(self, path, **query):
        """The JSON at `/api/PATH`."""
        return self.api.get(f"/api/{path}", params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.api.post(f"/api/{path}", json=body).raise_for_status().json()

    def incidents(self, **search):
        return self.get("incidents", **search)["incidents"]

    def link(self):
        """A URL that signs a browser in, once."""
        return self.http + self.post("link")["path"]

    def metric(self, name, **labels):
        """The sum of the samples at `/metrics` with this name and these labels; None if none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.api.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(30)


@contextmanager
def running_processor(*arguments, env=None):
    """Free ports and an empty store, unless `arguments` or `env` say otherwise.

    A value of None in `env` removes that variable.
    """
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            **os.environ,
            "LOOPFUSE_LISTEN": "127.0.0.1:0",
            "LOOPFUSE_HTTP": "127.0.0.1:0",
            "LOOPFUSE_STORE": f"sqlite:///{folder}/store.db",
            "LOOPFUSE_TOKEN": "a-token-for-tests-only",
            **(env or {}),
        }
        settings = {name: str(value) for name, value in settings.items() if value is not None}
        log = Path(folder, "output")
        with log.open("wb") as output:
            command = [LOOPFUSE, "serve", *map(str, arguments)]
            process = subprocess.Popen(command, env=settings, stdout=output, stderr=output)
        try:
            token = settings.get("LOOPFUSE_TOKEN") or _derived_token(settings)
            processor = RunningProcessor(process, log, token)
            with processor.api:
                yield processor
        finally:
            process.kill()
            process.wait()


def _derived_token(settings):
    return subprocess.check_output([LOOPFUSE, "token"], env=settings, text=True).strip()


def attributes(item):
    """The attributes of an OTLP span, data point, log record or resource, as a dictionary."""
    return {each.key: _value(each.value) for each in item.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(each) for each in value.array_value.values]
    return kind and getattr(value, kind)


class OtlpSink:
    """`spans`, `metrics` and `logs` are lists of OTLP messages; `raw` has every request's bytes."""

    def __init__(self):
        self.spans, self.metrics, self.logs, self.raw = [], [], [], []
        self._lock = threading.Lock()
        self.server = grpc.server(ThreadPoolExecutor(4))
        for service, export in (
            ("trace.v1.Trace", self._traces),
            ("metrics.v1.Metrics", self._metrics),
            ("logs.v1.Logs", self._logs),
        ):
            name = f"opentelemetry.proto.collector.{service}Service"
            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            self.server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(name, methods)]
            )
        self.grpc = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.otlp = f"http://{self.grpc}"

    def total(self, name, **labels):
        """A counter's sum over the points with these attributes, as last exported; None if none."""
        latest = next((each for each in reversed(self.metrics) if each.name == name), None)
        values = [
            point.as_int or point.as_double
            for point in (latest.sum.data_points if latest else ())
            if labels.items() <= attributes(point).items()
        ]
        return sum(values) if values else None

    def _traces(self, data, _):
        sources = trace_service_pb2.ExportTraceServiceRequest.FromString(data).resource_spans
        found = [span for s in sources for scope in s.scope_spans for span in scope.spans]
        return self._keep(data, self.spans, found)

    def _metrics(self, data, _):
        sources = metrics_service_pb2.ExportMetricsServiceRequest.FromString(data).resource_metrics
        found = [metric for s in sources for scope in s.scope_metrics for metric in scope.metrics]
        return self._keep(data, self.metrics, found)

    def _logs(self, data, _):
        sources = logs_service_pb2.ExportLogsServiceRequest.FromString(data).resource_logs
        found = [log for s in sources for scope in s.scope_logs for log in scope.log_records]
        return self._keep(data, self.logs, found)

    def _keep(self, data, kept, found):
        with self._lock:
            self.raw.append(data)
            kept.extend(found)
        return b""


@contextmanager
def otlp_sink():
    sink = OtlpSink()
    sink.server.start()
    try:
        yield sink
    finally:
        sink.server.stop(0).wait()
