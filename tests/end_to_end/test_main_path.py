"""Separate processes, default settings, and a model that answers in 200 ms."""

import json
import subprocess

import pytest

from tests.support.apps import run_app
from tests.support.model_server import ModelServer, Say, call, history, tool_results
from tests.support.processor import LOOPFUSE, otlp_sink, running_processor, wait_until

FINISHED = {"answer": "That is every page."}


def test_the_processor_stops_the_loop_and_says_so_in_a_metric(model):
    # So long an interval that only the flush on a verdict can bring the metric.
    slow = {"OTEL_METRIC_EXPORT_INTERVAL": 10**9}
    with (
        otlp_sink() as sink,
        running_processor(env={"OTEL_EXPORTER_OTLP_ENDPOINT": sink.otlp, **slow}) as processor,
    ):
        result = run_app("tests/apps/two_agents.py", model=model, otlp=processor.grpc)
        stop = {"rule": "retry", "action": "stop"}
        assert wait_until(lambda: sink.total("loopfuse.verdicts", **stop)) == 1
        [incident] = processor.incidents()

    assert (result["looping"]["decided_by"], result["looping"]["reason"]) == ("processor", "retry")
    assert len(model.offered("fetch_order")) <= 10
    assert result["paging"] == FINISHED
    assert incident["summary"]["session"] == result["looping"]["session"]


def test_with_no_processor_the_embedded_engine_does(model):
    model.delay_s = 0
    result = run_app("tests/apps/two_agents.py", model=model)
    assert result["looping"]["decided_by"] == "embedded"
    assert len(model.offered("fetch_order")) <= 10
    assert result["paging"] == FINISHED


@pytest.mark.parametrize("imports", ["normal", "all"])
def test_an_app_that_imports_its_client_lazily_is_stopped(imports, model):
    model.delay_s = 0
    result = run_app("tests/apps/lazy_agent.py", model=model, PYTHON_LAZY_IMPORTS=imports)
    assert result["reason"] == "retry"


def test_an_app_whose_spans_go_elsewhere_reports_directly(model, processor):
    with otlp_sink() as backend:
        settings = {"LOOPFUSE_PROCESSOR": processor.grpc, "otlp": backend.grpc}
        result = run_app("tests/apps/two_agents.py", model=model, **settings)
    assert result["looping"]["decided_by"] == "processor"
    assert {span.name for span in backend.spans} == {"chat gpt-4o"}
    turns = sorted(each["turns"] for each in processor.get("sessions")["sessions"])
    assert sum(turns) == len(model.requests)


def test_spans_over_http_serve_as_well(model, processor):
    settings = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": processor.http,
    }
    result = run_app("tests/apps/two_agents.py", model=model, **settings)
    assert (result["looping"]["decided_by"], result["paging"]) == ("processor", FINISHED)


def test_a_processor_in_observe_mode_keeps_the_app_from_acting(model):
    def gives_up_late(body):
        return "Enough." if len(tool_results(body)) == 14 else call("f", order="A-1")

    model.script = gives_up_late
    with running_processor(env={"LOOPFUSE_MODE": "observe"}) as processor:
        printed = run_app("tests/apps/one_agent.py", model=model, otlp=processor.grpc)
        [incident] = wait_until(processor.incidents)
    assert printed == {"answer": "Enough."}
    assert not incident["verdict"]["enforced"]
    assert "[loopfuse]" not in str(model.requests)


def recording(period):
    """Some good work, then a rotation of `period` calls."""
    messages = [{"role": "user", "content": "Find the bug."}]
    for turn in range(30):
        name = f"module_{turn if turn < 3 else 3 + turn % period}"
        function = {"name": "read", "arguments": json.dumps({"path": name})}
        content = " ".join(f"{name}_{word}" for word in range(30))
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": content},
        ]
    return {"id": "recorded", "messages": messages}


def playing(run):
    """A script that gives a recorded run's replies, turn by turn."""
    replies = [message for message in run["messages"] if message["role"] == "assistant"]

    def script(body):
        reply = replies[sum(message["role"] == "assistant" for message in history(body))]
        functions = [each["function"] for each in reply.get("tool_calls") or []]
        return Say(reply.get("content"), [(each["name"], each["arguments"]) for each in functions])

    return script


@pytest.mark.parametrize("period", [1, 3])
def test_replay_the_app_and_the_processor_reach_one_verdict(period, processor, tmp_path):
    run, path = recording(period), tmp_path / "run.jsonl"
    path.write_text(json.dumps(run))
    replayed = json.loads(subprocess.check_output([LOOPFUSE, "replay", path, "--json"]))
    with ModelServer(playing(run)) as model:
        embedded = run_app("tests/apps/recorded.py", path, model=model)
        model.delay_s = 0.2
        remote = run_app("tests/apps/recorded.py", path, model=model, otlp=processor.grpc)

    assert (embedded["decided_by"], remote["decided_by"]) == ("embedded", "processor")
    assert replayed["reason"] == embedded["reason"] == remote["reason"]
    assert replayed["evidence"]["turns"] == embedded["evidence"] == remote["evidence"]
    [incident] = wait_until(processor.incidents)
    assert replayed["stopped_at"] == embedded["turns"] == incident["verdict"]["turn"]


def test_no_content_reaches_a_span_metric_log_webhook_or_row(model, tmp_path):
    model.script = lambda body: Say("canary reply", [("fetch_order", {"order": "canary"})])
    store = tmp_path / "store.db"
    with otlp_sink() as sink, ModelServer() as webhook:
        webhook.answer = lambda path, body: webhook.requests.append(body) or (200, {})
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": sink.otlp,
            "LOOPFUSE_STORE": f"sqlite:///{store}",
            "LOOPFUSE_WEBHOOK": webhook.url,
        }
        with running_processor(env=settings) as processor:
            direct = {"LOOPFUSE_PROCESSOR": processor.grpc, "otlp": sink.grpc}
            assert "reason" in run_app("tests/apps/one_agent.py", "canary", model=model, **direct)
            wait_until(lambda: webhook.requests and sink.logs and sink.metrics and sink.spans)
            said = [processor.api.get("/metrics").text, str(wait_until(processor.incidents))]
            processor.terminate()
            said += [processor.output, str(webhook.requests)]
    stored = [path.read_bytes() for path in tmp_path.glob("store.db*")]
    everything = b"".join([*sink.raw, *stored, "".join(said).encode()])
    assert "canary" in str(model.requests)
    assert b"fetch_order" in everything
    assert b"canary" not in everything
