import os
import re
import subprocess

import pytest

from tests.support.apps import unused_address
from tests.support.processor import LOOPFUSE, running_processor

CHECKS = ["libraries", "spans", "keys", "callback"]


@pytest.fixture(scope="module")
def processor():
    with running_processor("--allowed-networks", "127.0.0.1/32") as running:
        yield running


def doctor(processor, wait_s=60, **settings):
    """Each check's result, and all that was printed."""
    settings = {
        "LOOPFUSE_URL": processor.http,
        "LOOPFUSE_TOKEN": processor.token,
        "OTEL_EXPORTER_OTLP_ENDPOINT": processor.otlp,
    } | settings
    command = [LOOPFUSE, "doctor", "--wait", str(wait_s)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    lines = re.findall(r"^(ok|failed|unknown) +(\w+)", done.stdout, re.M)
    assert [check for _, check in lines] == CHECKS, done.stdout + done.stderr
    results = [result for result, _ in lines]
    assert done.returncode == (0 if set(results) == {"ok"} else 1)
    assert done.stdout.count("to mend:") == results.count("failed")
    return results, done.stdout


def test_a_sound_path_passes_even_with_sampling_off(processor):
    results, printed = doctor(processor, OTEL_TRACES_SAMPLER="always_off")
    assert results == ["ok"] * 4, printed
    assert "Patched: openai, langchain_core." in printed
    assert processor.incidents() == []


def test_instrumentation_that_is_turned_off(processor):
    results, printed = doctor(processor, OTEL_PYTHON_DISABLED_INSTRUMENTATIONS="loopfuse")
    assert results == ["failed", "unknown", "ok", "unknown"]
    assert "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS" in printed


def test_spans_that_go_elsewhere(processor):
    results, printed = doctor(
        processor, 0.5, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{unused_address()}"
    )
    assert results == ["ok", "failed", "ok", "unknown"]
    assert "LOOPFUSE_PROCESSOR" in printed


def test_another_secret(processor):
    results, printed = doctor(processor, LOOPFUSE_SECRET="not the processor's")
    assert results == ["ok", "ok", "failed", "unknown"]
    assert "LOOPFUSE_SECRET" in printed
    assert "not the processor's" not in printed


def test_a_kill_switch_outside_the_allowed_networks(processor):
    results, printed = doctor(processor, LOOPFUSE_KILL_SWITCH="127.0.0.2")
    assert results == ["ok", "ok", "ok", "failed"]
    assert "LOOPFUSE_ALLOWED_NETWORKS" in printed


def test_a_kill_switch_that_cannot_be_opened(processor):
    results, printed = doctor(processor, LOOPFUSE_KILL_SWITCH="no address")
    assert results == ["ok", "unknown", "ok", "failed"]
    assert "no address" in printed


def test_a_refused_token(processor):
    results, printed = doctor(processor, LOOPFUSE_TOKEN="wrong")
    assert results == ["ok", "unknown", "failed", "unknown"]
    assert "LOOPFUSE_TOKEN" in printed


def test_no_processor(processor):
    results, printed = doctor(processor, LOOPFUSE_URL=unused_address())
    assert results == ["ok", "failed", "unknown", "unknown"]
    assert "loopfuse serve" in printed
