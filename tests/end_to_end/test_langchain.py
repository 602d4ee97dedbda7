"""Framework apps in processes of their own, with default settings."""

import pytest

from tests.support.apps import output_of, run_app, start_app
from tests.support.model_server import history

OFFLINE = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def needs(*modules):
    for module in modules:
        pytest.importorskip(module)


def check(result, model, decided_by):
    *looping, afterwards = model.offered("fetch_order")
    assert (result["looping"]["decided_by"], result["looping"]["session"]) == (
        decided_by,
        "looping",
    )
    assert len(looping) <= 10
    assert result["paging"] == {"answer": "That is every page."}

    assert result["then"] == {"answer": "All right."}
    asked = [call["id"] for each in history(afterwards) for call in each.get("tool_calls", ())]
    answered = [each["tool_call_id"] for each in history(afterwards) if each["role"] == "tool"]
    assert asked == answered
    assert len(asked) == len(looping)


def test_the_processor_stops_an_agent_behind_retries(model, processor):
    needs("langchain.agents.middleware", "langchain_openai")
    result = run_app("tests/apps/langchain_agents.py", model=model, otlp=processor.grpc, **OFFLINE)
    check(result, model, "processor")


def test_with_no_processor_the_embedded_engine_does(model):
    needs("langchain.agents.middleware", "langchain_openai")
    model.delay_s = 0
    check(run_app("tests/apps/langchain_agents.py", model=model, **OFFLINE), model, "embedded")


@pytest.mark.parametrize(
    ("example", "modules"),
    [
        ("langchain_agent", ["langchain.agents.middleware", "langchain_openai"]),
        ("agents_sdk", ["agents.run_internal"]),
    ],
)
def test_the_examples(example, modules, model):
    needs(*modules)
    model.delay_s = 0
    printed = output_of(start_app(f"examples/{example}.py", model=model, **OFFLINE))
    assert "Stuck on: fetch_order" in printed
    assert printed.endswith("All right.\n")
