"""Budgets, alerts and transitions, each at its threshold."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse_core.policy import Policy
from loopfuse_core.rules.budget import Calm
from loopfuse_core.step import Opening
from tests.core.runs import START, Session, Writer, call, failing, fresh, play, say, spend

HOUR = 3600


def by_agents(names):
    return [call("work", {"n": n}, f"part {n}", agent=name) for n, name in enumerate(names)]


def by_tools(names):
    return [call(name, {"n": n}, f"part {n}") for n, name in enumerate(names)]


@pytest.mark.parametrize(
    ("policy", "turns", "stopped_at"),
    [
        ({}, fresh(510), 500),
        ({"budget": {"turns": 5}}, fresh(9), 5),
        ({"budget": {"tokens": 300}}, fresh(9), 3),
        ({"budget": {"cost_usd": 0.035}}, fresh(9), 4),
        ({"budget": {"duration_s": 30}}, fresh(9, waited_s=9), 3),
        ({"budget": {"handoffs": 3}}, by_agents("aabcdef"), 6),
        ({"budget": {"handoffs_per_pair": 2}}, by_agents("abcbaba"), 6),
        ({"budget": {"consecutive_failures": 3}}, failing(2) + fresh(1) + failing(3), 6),
        ({"budget": {"calls_per_tool": 2}}, by_tools("ababa"), 5),
        ({"budget": {"calls_per_tool": 1}, "tools": {"a": {"calls": 3}}}, by_tools("abaaa"), 5),
        ({"budget": {"fan_out": 2}}, [fresh(1, branch=b)[0] for b in (0, 2, 3, 2, 4)], 5),
    ],
)
def test_budgets(policy, turns, stopped_at):
    stop = play(turns, policy).stop
    assert (stop.rule, stop.turn) == ("budget", stopped_at)


def test_a_final_answer_on_the_last_turn_is_not_stopped():
    session = play(fresh(4), {"budget": {"turns": 5}})
    assert session.observe(spend()) is None


def test_a_session_near_its_budget_is_suspicious():
    assert not play(fresh(8), {"budget": {"turns": 10}}).watch.suspicious
    assert play(fresh(9), {"budget": {"turns": 10}}).watch.suspicious


def test_depth_is_limited_by_default():
    session = Session()
    assert session.observe(spend(depth=25)) is None
    assert "26 deep" in str(session.observe(spend(depth=26)).evidence)


def test_cost_adds_up_over_branches_and_embeddings():
    session = Session()
    session.observe(spend(20, branch=2))
    session.observe(spend(20, is_turn=False))
    stop = session.observe(spend(10, branch=3))
    assert (str(stop.evidence), stop.turn) == ("The run spent $50.00 of $50.00.", 2)


def test_an_unknown_price_is_not_free():
    session = Session({"alerts": {"context_tokens": False}})
    for _ in range(50):
        session.observe(spend(None, tokens=10**6))
    assert (session.rungs, session.stop.evidence.cost_usd) == ([("stop", 50)], None)


def test_a_person_starts_a_new_turn_count():
    writer = Writer()
    chat = [say(writer.text(), writer.words(5), waited_s=20) for _ in range(30)]
    assert play(chat, {"budget": {"turns": 5}}).verdicts == []


def test_observations_fed_back_do_not():
    writer = Writer()
    turns = [say(f"Action: read[{n}]", writer.text()) for n in range(30)]
    assert play(turns, {"budget": {"turns": 5}}).rungs == [("stop", 5)]


def test_the_daily_cap_survives_new_runs_and_rolls_on():
    session = Session()
    for hour in range(5):
        session.observe(Opening(START + hour * HOUR, sure=True))
        session.observe(spend(40, at=START + hour * HOUR + 60 * (-1) ** hour))
    assert "$200.00 of $200.00 in 24 hours" in str(session.stop.evidence)
    assert session.observe(Opening(START + 23 * HOUR, sure=True)).action == "stop"
    assert session.observe(Opening(START + 26 * HOUR, sure=True)) is None


def test_alerts_warn_once_a_run():
    session = Session({"alerts": {"spend_usd_per_hour": 5, "context_tokens": 1000}})
    for hour in range(3):
        session.observe(spend(4, at=START + hour * HOUR))
    assert session.verdicts == []
    for tokens in (1, 1, 1000, 2000):
        session.observe(spend(1, tokens=tokens, at=START + 2 * HOUR))
    assert [(verdict.action, str(verdict.evidence)) for verdict in session.verdicts] == [
        ("warn", "The session spent $5.00 within an hour."),
        ("warn", "The context has grown to 1,000 tokens."),
    ]


@pytest.mark.parametrize(("kind", "turns"), [("tools", by_tools), ("agents", by_agents)])
def test_transitions(kind, turns):
    policy = {"transitions": {kind: {"a": ["b"], "c": []}}}
    assert play(turns("abxabc"), policy).verdicts == []
    for moves in ("bax", "abca"):
        stop = play(turns(moves), policy).stop
        assert (stop.rule, stop.turn) == ("transition", len(moves))


def test_a_reply_between_two_tools_hides_no_move():
    first, second = by_tools("ax")
    assert play([first, say("Next."), second], {"transitions": {"tools": {"a": ["b"]}}}).stop


def test_a_tool_may_have_its_own_limit_or_none():
    assert play(failing(40), {"tools": {"lookup": {"repeats": 20}}}).stop.turn == 20
    assert play(failing(40), {"tools": {"lookup": {"exempt": True}}}).verdicts == []


@pytest.mark.parametrize(
    ("watch", "agent", "stopped_at"),
    [
        ({}, "", 9),
        ({"service": "shop"}, "", 7),
        ({"service": "shop", "task_type": "refund"}, "", 5),
        ({"service": "shop", "task_type": "refund"}, "clerk", 3),
    ],
)
def test_the_most_specific_profile_wins(watch, agent, stopped_at):
    profiles = {
        "service": {"shop": {"loops": {"retry": 7}}},
        "task_type": {"refund": {"loops": {"retry": 5}}},
        "agent": {"clerk": {"loops": {"retry": 3}}},
    }
    assert play(failing(12, agent=agent), {"profiles": profiles}, **watch).stop.turn == stopped_at


@pytest.mark.parametrize("limit", [{"turns": 5}, {"cost_usd": 0.05}, {"tokens": 500}])
def test_a_tighter_policy_holds_from_the_next_turn(limit):
    session = play(fresh(10))
    session.engine.policy = Policy.from_dict({"budget": limit})
    stop = session.play(fresh(11)[10:]).stop
    assert (stop.rule, stop.turn) == ("budget", 11)


def one_of(**limits):
    return st.one_of([st.fixed_dictionaries({n: st.integers(*r)}) for n, r in limits.items()])


POLICIES = st.fixed_dictionaries(
    {
        "budget": one_of(
            turns=(8, 14),
            cost_usd=(1, 5),
            tokens=(1, 2000),
            unpriced_tokens=(1, 1000),
            session_cost_usd_per_day=(1, 8),
            session_unpriced_tokens_per_day=(1, 1500),
            depth=(1, 4),
        ),
        "alerts": one_of(spend_usd_per_hour=(1, 15), context_tokens=(100, 400)),
    }
)
PAID_TURNS = st.tuples(
    st.none() | st.floats(0, 1.5), st.integers(0, 300), st.integers(0, 3), st.booleans()
)


@given(POLICIES, st.lists(PAID_TURNS, min_size=15, max_size=30), st.sampled_from([1, 5 * HOUR]))
def test_skipping_the_checks_while_calm_changes_nothing(policy, paid, gap_s):
    def seen():
        session, states = Session(policy), []
        for n, (cost_usd, tokens, depth, opens) in enumerate(paid):
            at = START + n * gap_s
            events = [spend(cost_usd, tokens=tokens, depth=depth, at=at), fresh(n + 1)[n].step(at)]
            for event in [Opening(at, sure=True)] * (opens and n % 13 == 0) + events:
                states.append((session.observe(event), session.watch.suspicious))
        return states

    with mock.patch.object(Calm, "under", return_value=Calm(0, 0, 0, 0, 0)):
        never_calm = seen()
    assert seen() == never_calm
