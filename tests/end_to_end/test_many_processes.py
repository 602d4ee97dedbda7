"""What only the processor can see, and the hosts that real apps run under."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.end_to_end.test_main_path import FINISHED
from tests.support.agents import PROMPT
from tests.support.apps import INSTRUMENT, app_environment, output_of, run_app, start_app
from tests.support.processor import LOOPFUSE, wait_until


def new_job(tool="fetch_order", session="ticket"):
    return {"session": session, "tool": tool, "messages": [{"role": "user", "content": PROMPT}]}


@contextmanager
def service(name, model, processor):
    """A function that has the service take one turn of a job."""
    settings = {"OTEL_SERVICE_NAME": name, "OTEL_RESOURCE_ATTRIBUTES": "service.namespace=shop"}
    app = start_app("tests/apps/one_turn.py", model=model, otlp=processor.grpc, **settings)

    def take_turn(job):
        print(json.dumps(job), file=app.stdin, flush=True)
        result = json.loads(app.stdout.readline())
        job["messages"] = result["messages"]
        return result

    try:
        yield take_turn
    finally:
        output_of(app)


def test_a_loop_between_two_services_is_stopped_in_both(model, processor):
    with ExitStack() as stack:
        names = ("billing", "support")
        services = [stack.enter_context(service(name, model, processor)) for name in names]
        job, paid = new_job(), [0, 0]
        for turn in range(14):
            # Each is shown only the last turn, so neither can count the other's.
            job["messages"] = job["messages"][:1] + job["messages"][1:][-2:]
            if "reason" in services[turn % 2](job):
                break
            paid[turn % 2] += 1
        assert [take_turn(job)["decided_by"] for take_turn in services] == ["processor"] * 2
        assert max(paid) <= 6

        job["messages"].append({"role": "user", "content": "Never mind."})
        assert services[0](job)["answer"] == "All right."


def test_an_operator_stops_and_resumes_a_session(model, processor):
    def command(*words):
        settings = {"LOOPFUSE_URL": processor.http, "LOOPFUSE_TOKEN": processor.token}
        subprocess.run([LOOPFUSE, *words], env=os.environ | settings, check=True)

    with service("billing", model, processor) as take_turn:
        job = new_job("list_rows")
        wait_until(lambda: take_turn(job) and processor.get("sessions")["sessions"])
        command("stop", "ticket")
        assert wait_until(lambda: take_turn(job).get("decided_by")) == "operator"
        assert "reason" in take_turn(new_job("list_rows"))
        assert "reason" not in take_turn(new_job("list_rows", session="another"))
        command("resume", "ticket")
        wait_until(lambda: "reason" not in take_turn(job))


@pytest.mark.parametrize("call_before_fork", ["", "yes"], ids=["idle parent", "busy parent"])
def test_a_session_over_four_preloaded_gunicorn_workers(call_before_fork, model, processor):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers", "4", "--preload", "--bind", f"fd://{listener.fileno()}"]
        gunicorn = subprocess.Popen(
            [INSTRUMENT, sys.executable, "-m", "gunicorn", *options, "tests.apps.one_turn:wsgi"],
            env=app_environment(model, processor.grpc, CALL_BEFORE_FORK=call_before_fork),
            pass_fds=[listener.fileno()],
        )
        web = httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=90)
        try:
            job, workers, stops = new_job(), set(), {}

            def take_turn():
                result = web.post("/", json=job).json()
                job["messages"] = result["messages"]
                workers.add(result["pid"])
                if "reason" in result:
                    stops[result["pid"]] = result["decided_by"]
                return len(workers) == 4 and workers == set(stops)

            wait_until(take_turn, timeout_s=120)
            looped = len(model.offered("fetch_order"))
            healthy = new_job("list_rows", session="another")
            while (result := web.post("/", json=healthy).json()).get("answer", "stop") is None:
                healthy["messages"] = result["messages"]
        finally:
            gunicorn.terminate()
            gunicorn.wait()
    assert set(stops.values()) == {"processor"}
    assert looped <= 14
    assert result["answer"] == FINISHED["answer"]


def test_a_deadlock_of_three_across_two_processes_is_broken(model, processor, tmp_path):
    apps = [
        start_app("tests/apps/waiters.py", tmp_path, *pairs, model=model, otlp=processor.grpc)
        for pairs in (["planner:coder", "coder:reviewer"], ["reviewer:planner"])
    ]
    outcomes = [each for app in apps for each in json.loads(output_of(app))]
    [released] = [each for each in outcomes if each != {"answer": "done"}]
    assert (released["reason"], released["decided_by"]) == ("deadlock", "processor")


HOSTS = {
    "multiprocessing": {},
    "celery": {},
    "uvicorn": {},
    "gevent": {"OTEL_PYTHON_AUTO_INSTRUMENTATION_EXPERIMENTAL_GEVENT_PATCH": "patch_all"},
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_processor_reaches_an_agent_under(host, model, processor, tmp_path):
    settings = {"model": model, "otlp": processor.grpc, **HOSTS[host]}
    result = run_app("tests/apps/hosts.py", host, tmp_path, **settings)
    assert (result["looping"]["decided_by"], result["paging"]) == ("processor", FINISHED)
