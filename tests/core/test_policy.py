import json
import tomllib

import pytest
import tomli_w

from loopfuse_core.host import load_policy
from loopfuse_core.policy import Policy, PolicyError

TEXT = """
mode = "observe"
budget = {turns = false, cost_usd = 5}
tools.poll = {repeats = 30}
transitions.tools = {pay = ["confirm"]}
prices."my-model" = {input = 1, output = 2.5, cached_input = 0}
profiles.task_type.research.budget = {turns = 2000, cost_usd = false}
"""


@pytest.mark.parametrize(
    ("dump", "load"), [(json.dumps, json.loads), (tomli_w.dumps, tomllib.loads)]
)
def test_a_policy_survives_the_round_trip(dump, load):
    policy = Policy.from_dict(tomllib.loads(TEXT))
    assert (policy.budget.turns, policy.prices["my-model"].cached_input) == (None, 0)
    assert Policy.from_dict(load(dump(policy.to_dict()))) == policy


def test_a_profile_changes_only_what_it_names():
    profile = Policy.from_dict(tomllib.loads(TEXT)).profile(task_type="research")
    assert (profile.budget.turns, profile.budget.cost_usd) == (2000, None)
    assert (profile.mode, profile.tools["poll"].repeats) == ("observe", 30)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budget.turn = 5", "budget.turn is not a setting. Did you mean turns?"),
        ("[budgets]", "budgets is not a setting. Did you mean budget?"),
        ("turns = 5", "turns is not a setting. Did you mean budget.turns?"),
        ("loops.zzz = 5", "The keys here are repeat, retry,"),
        ('mode = "observ"', "not 'observ'. Did you mean observe?"),
        ("budget.turns = 0", "budget.turns must be a whole number of at least 1"),
        ("budget.turns = true", "budget.turns must be a whole number"),
        ('budget.cost_usd = "$5"', "budget.cost_usd must be a number above 0"),
        ("budget.cost_usd = nan", "budget.cost_usd must be a number"),
        ("budget = 5", "budget must be a table"),
        ("prices.m.input = 1", "prices.m.output is missing"),
        ('transitions.tools.a = "b"', "transitions.tools.a must be a list"),
        ("profiles.agent.a.loops.stal = 5", "profiles.agent.a.loops.stal is not a setting. Did"),
        ("profiles.agent.a.budget.cost_usd = 5", "holds for a whole run"),
        ("\nmode = observe", "line 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(PolicyError) as raised:
        load_policy(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert load_policy(path) == Policy.from_dict(tomllib.loads(TEXT))
    path.write_text(TEXT, encoding="utf-16")
    with pytest.raises(PolicyError, match="UTF-8"):
        load_policy(path)


def test_the_environment_names_the_file_and_the_mode(tmp_path, monkeypatch):
    assert load_policy() == Policy()
    monkeypatch.setenv("LOOPFUSE_POLICY", str(path := tmp_path / "policy.toml"))
    with pytest.raises(PolicyError, match="No such file"):
        load_policy()
    path.write_text(TEXT)
    monkeypatch.setenv("LOOPFUSE_MODE", "Enforce")
    assert (load_policy().mode, load_policy().budget.cost_usd) == ("enforce", 5)
    monkeypatch.setenv("LOOPFUSE_MODE", "watch")
    with pytest.raises(PolicyError, match="LOOPFUSE_MODE"):
        load_policy()


def test_the_mode_in_the_environment_holds_in_every_profile(tmp_path, monkeypatch):
    (path := tmp_path / "policy.toml").write_text('profiles.service.shop.mode = "enforce"')
    monkeypatch.setenv("LOOPFUSE_MODE", "observe")
    assert load_policy(path).profile(service="shop").mode == "observe"
