"""The examples in docs/ and examples/ run, and the docs' links lead somewhere."""

import re
import subprocess
import tomllib

import pytest

from loopfuse_core.policy import Policy
from tests.support.apps import ROOT, output_of, start_app
from tests.support.processor import LOOPFUSE

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture(scope="module")
def model():
    """The scripted model that the tutorial starts."""
    command = [LOOPFUSE, "demo", "--model-only", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.url = process.stdout.readline().strip().removeprefix("OPENAI_BASE_URL=")
        yield process
        process.terminate()


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_docs_runs(code, model, tmp_path):
    (tmp_path / "example.py").write_text(code)
    output_of(start_app(tmp_path / "example.py", model=model))


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_in_the_docs_is_a_policy(text):
    Policy.from_dict(tomllib.loads(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]


def test_the_plain_agent_ends_with_the_stop(model):
    app = start_app("examples/openai_agent.py", model=model)
    assert "loopfuse.SessionStopped: loopfuse stopped session" in app.communicate()[1]


def test_the_fall_back_refunds_once_and_answers(model):
    printed = output_of(start_app("examples/fall_back.py", model=model))
    assert printed.count("Refunding") == 1
    assert "The session ended as stuck" in printed


def test_the_tutorials_policy_ends_the_run_on_its_third_turn(model, tmp_path):
    [policy] = [each.values[0] for each in blocks("toml") if each.id.startswith("tutorial")]
    (tmp_path / "policy.toml").write_text(policy)
    app = start_app("examples/fall_back.py", model=model, LOOPFUSE_POLICY=tmp_path / "policy.toml")
    assert "ended as over_budget, after 3 turns" in output_of(app)


def test_the_deadlock_is_broken(model):
    printed = output_of(start_app("examples/deadlock.py", model=model))
    assert (printed.count("was released"), printed.count("finished")) == (1, 2)


def test_the_demo_runs():
    printed = subprocess.check_output([LOOPFUSE, "demo"], text=True)
    assert "stopped by the processor (retry)" in printed
    assert re.search(r"healthy\W+finished\W+26", printed)
