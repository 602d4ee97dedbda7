"""App, Collector, processor and Prometheus, all real and with the shipped configs."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.deploy.programs import DEPLOY, Collector, get, prometheus, read_yaml
from tests.dialects import spans
from tests.support.apps import run_app
from tests.support.model_server import ModelServer
from tests.support.processor import running_processor, wait_until

TOKEN = {"LOOPFUSE_RECEIVER_TOKEN": "between-collector-and-processor"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """After one looping and one healthy agent have run through it."""
    folder = tmp_path_factory.mktemp("stack")
    collector = Collector(folder)
    settings = TOKEN | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.otlp}",
        "OTEL_METRIC_EXPORT_INTERVAL": 1000,
    }
    with ExitStack() as running:
        server = running.enter_context(prometheus(folder, collector))
        processor = running.enter_context(running_processor(env=settings))
        running.enter_context(collector.running(LOOPFUSE_PROCESSOR=processor.grpc, **TOKEN))
        model = running.enter_context(ModelServer(delay_s=0.2))
        wait_until(lambda: server.query("loopfuse_stops_total"))
        alerts_before = server.alerts()
        agents = run_app("tests/apps/two_agents.py", model=model, otlp=collector.otlp)
        yield SimpleNamespace(
            collector=collector,
            processor=processor,
            prometheus=server,
            model=model,
            agents=agents,
            alerts_before=alerts_before,
        )


def firing(alerts):
    return {each["labels"]["alertname"]: each for each in alerts if each["state"] == "firing"}


def test_the_processor_stops_the_loop_and_prometheus_fires_an_alert(stack):
    assert stack.agents["looping"]["decided_by"] == "processor"
    assert len(stack.model.offered("fetch_order")) <= 10
    assert stack.agents["paging"] == {"answer": "That is every page."}
    assert firing(stack.alerts_before) == {}
    alerts = wait_until(lambda: firing(stack.prometheus.alerts()))
    assert list(alerts) == ["LoopfuseSessionStopped"]
    assert alerts["LoopfuseSessionStopped"]["labels"]["rule"] == stack.agents["looping"]["reason"]


def test_the_verdict_comes_back_as_a_log_record(stack):
    wait_until(lambda: "loopfuse.action=stop" in stack.collector.log.read_text())


def test_other_instrumentations_spans_pass_and_the_rest_do_not(stack):
    read = [
        *spans.run(spans.genai, spans.paging, turns=1),
        *spans.run(spans.openinference, spans.paging, turns=1),
        *spans.run(spans.traceloop_flat, spans.paging, turns=1),
        *spans.traceloop_tool(spans.Trace(), *spans.paging(1)),
    ]
    unread = [spans.Trace().span({"http.request.method": "GET"})]
    request = ExportTraceServiceRequest(
        resource_spans=[spans.batch(unread + read, service="other")]
    )
    with grpc.insecure_channel(stack.collector.otlp) as channel:
        TraceServiceStub(channel).Export(request)
    wait_until(lambda: stack.processor.get("status")["spans"]["genai"] == len(read))
    assert stack.processor.get("status")["spans"]["other"] == 0


def expressions():
    dashboard = json.loads((DEPLOY / "grafana/dashboards/loopfuse.json").read_text())
    (group,) = read_yaml(DEPLOY / "prometheus/alerts.yaml")["groups"]
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    for each in group["rules"] + targets:
        yield re.sub(r"\$__\w+", "1m", each["expr"]).replace("$service", ".*")


def test_every_series_in_the_dashboard_and_the_rules_exists(stack):
    wait_until(lambda: stack.prometheus.query("loopfuse_run_turns_bucket"))
    scraped = get(f"{stack.processor.http}/metrics").text
    for expression in expressions():
        stack.prometheus.query(expression)
        grouping = re.findall(r"\w+", "".join(re.findall(r"by \((.*?)\)", expression)[:1]))
        for name, labels in re.findall(r"(loopfuse[\w:]+)(\{.*?\})?", expression):
            series = wait_until(
                lambda name=name, labels=labels: stack.prometheus.query(name + labels)
            )
            assert set(grouping) <= set(series[0]["metric"]), expression
            assert ":" in name or re.search(rf"^{name}\b", scraped, re.M), name
