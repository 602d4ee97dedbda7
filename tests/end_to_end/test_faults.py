"""Whatever breaks, the loop stops at most two turns late and the healthy agent finishes."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from loopfuse.ladder import HOLD_BACK_TURNS
from loopfuse_core.policy import Policy
from tests.end_to_end.test_main_path import FINISHED
from tests.support.apps import run_app
from tests.support.model_server import by_tools, tool_names, tool_results
from tests.support.processor import running_processor

USUAL_TURNS = Policy().loops.retry


def check(model, **options):
    result = run_app("tests/apps/two_agents.py", model=model, **options)
    assert result["paging"] == FINISHED
    assert len(model.offered("fetch_order")) <= USUAL_TURNS + HOLD_BACK_TURNS
    return result["looping"]["decided_by"]


def mid_loop(model, fault):
    """Have `fault` happen during the looping agent's fifth turn, and then answer at once."""

    def script(body):
        if "fetch_order" in tool_names(body) and len(tool_results(body)) == 4 and model.delay_s:
            model.delay_s = 0
            fault()
        return by_tools(body)

    model.script = script


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hangs"])
def test_the_processor_fails_mid_loop(how, model, processor):
    mid_loop(model, lambda: os.kill(processor.pid, how))
    assert check(model, otlp=processor.grpc) == "embedded"


def test_the_processor_restarts_mid_loop(model, processor):
    with ExitStack() as stack:

        def restart():
            processor.kill()
            stack.enter_context(running_processor("--listen", processor.grpc))

        mid_loop(model, restart)
        check(model, otlp=processor.grpc)


def test_the_processor_has_another_secret(model, processor):
    model.delay_s = 0
    assert check(model, otlp=processor.grpc, LOOPFUSE_SECRET="another") == "embedded"
    assert "unknown_key" in json.dumps(processor.get("status")) + processor.api.get("/metrics").text


def test_during_a_rotation_the_old_secret_still_works(model):
    keys = {"LOOPFUSE_SECRET": "new", "LOOPFUSE_SECRET_PREVIOUS": "old"}
    with running_processor(env=keys) as processor:
        assert check(model, otlp=processor.grpc, LOOPFUSE_SECRET="old") == "processor"


@pytest.mark.parametrize(
    "settings",
    [{"OTEL_TRACES_SAMPLER": "always_off"}, {"CLOCK_SKEW_S": "60"}, {"CLOCK_SKEW_S": "-60"}],
    ids=["sampling off", "clock ahead", "clock behind"],
)
def test_the_processor_still_decides(settings, model, processor):
    assert check(model, otlp=processor.grpc, **settings) == "processor"


def test_with_no_secret_set_both_sides_share_one_file(model, tmp_path):
    settings = {"LOOPFUSE_SECRET": "", "XDG_STATE_HOME": str(tmp_path)}
    with running_processor(env=settings) as processor:
        assert check(model, otlp=processor.grpc, **settings) == "processor"
    assert (tmp_path / "loopfuse/secret").stat().st_mode & 0o777 == 0o600


def test_a_state_folder_that_cannot_be_written(model):
    model.delay_s = 0
    assert check(model, LOOPFUSE_SECRET="", XDG_STATE_HOME=os.devnull) == "embedded"


@pytest.mark.parametrize(
    "settings",
    [{"LOOPFUSE_POLICY": "no-such-file.toml"}, {"LOOPFUSE_KILL_SWITCH": "here:there"}],
    ids=["policy", "kill switch"],
)
def test_a_bad_setting_leaves_the_defaults_in_force(settings, model):
    model.delay_s = 0
    assert check(model, **settings) == "embedded"
