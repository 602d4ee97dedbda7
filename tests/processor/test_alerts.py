"""Metrics, log records and the webhook."""

import hmac
import json
import re
from pathlib import Path

from loopfuse_processor.telemetry.metrics import MAX_SERVICES, OTHER
from tests.processor.traffic import (
    ENV,
    Writer,
    carrying,
    export,
    failing_turns,
    request,
    send,
    spend,
)
from tests.support.processor import attributes, running_processor, wait_until


def test_a_stop_is_exported_unasked_as_a_metric_and_a_log_record(processor, sink):
    assert wait_until(lambda: sink.total("loopfuse.stops", rule="transition") == 0)
    before, writer = processor.metric("loopfuse_stops_total", rule="retry"), Writer()
    span = carrying(writer.report(*failing_turns()))
    export(processor, request([span]))
    # The periodic export is a minute away, which is longer than this waits.
    wait_until(lambda: sink.total("loopfuse.stops", rule="retry") == before + 1)
    wanted = {"loopfuse.session.id": writer.session, "loopfuse.action": "stop"}.items()
    (record,) = wait_until(lambda: [log for log in sink.logs if wanted <= attributes(log).items()])
    assert (record.trace_id, record.span_id) == (span.trace_id, span.span_id)
    assert "fetch_order" in record.body.string_value
    assert writer.session not in processor.api.get("/metrics").text


def test_the_webhook_is_signed_retried_and_escaped(processor, webhook):
    def ours():
        return [(headers, body) for headers, body in webhook.posts if b"channel" in body]

    wait_until(lambda: processor.metric("loopfuse_webhooks_total") == len(webhook.posts))
    webhook.statuses = [503]
    send(processor, Writer(session="<!channel> & co\nERROR").report(*failing_turns()))
    wait_until(lambda: len(ours()) == 2)
    (_, first), (headers, body) = ours()
    sent, mac = re.fullmatch(r"t=(\d+),v1=(\w+)", headers["Loopfuse-Signature"]).groups()
    assert mac == hmac.digest(b"hook", f"{sent}.".encode() + body, "sha256").hex()
    assert body == first
    assert json.loads(body)["text"].startswith("Stopped session &lt;!channel&gt; &amp; co")
    assert "\nERROR" not in processor.output


def test_service_labels_are_bounded_and_an_idle_run_counts_once():
    with running_processor("--idle-timeout", 0.2, env=ENV) as processor:
        send(processor, *(Writer(service=f"s{n}").report(spend()) for n in range(MAX_SERVICES + 7)))
        assert processor.metric("loopfuse_sessions_started_total", service=OTHER) == 7
        wait_until(lambda: processor.metric("loopfuse_sessions_live") == 0)
        assert processor.metric("loopfuse_runs_ended_total") == MAX_SERVICES + 7
        assert processor.terminate() == 0
        assert not re.search("WARNING|ERROR", processor.output)


def test_the_manual_lists_exactly_the_metrics_that_exist(processor, app):
    send(processor, app.writer().report(*failing_turns()))
    wait_until(lambda: processor.metric("loopfuse_kill_duration_seconds_count"))
    served = re.findall(r"^# TYPE (loopfuse_\w+)", processor.api.get("/metrics").text, re.MULTILINE)
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\| `(loopfuse_\w+)` \|", manual)) == set(served)
