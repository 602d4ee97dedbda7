import json

import pytest

from loopfuse_core.policy import Policy
from loopfuse_core.step import RELAY_BRANCH, ErrorClass, Gap, Opening
from loopfuse_core.verdict import Action, Evidence, Verdict
from tests.core.runs import READER, START, Session, Writer, call, failing, fresh, play, say, spend

LADDER = [("warn", 3), ("nudge", 4), ("block", 6), ("stop", 9)]
REFUSAL = json.dumps({"ok": False, "error_type": "loopfuse.blocked", "retryable": False})


def test_each_rung_comes_once_and_nothing_follows_a_stop():
    session = play(failing(20))
    assert session.rungs == LADDER
    assert (session.watch.turns, session.watch.tokens, session.watch.risk) == (20, 2000, 1)


def test_a_session_is_suspicious_before_it_is_nudged():
    assert not play(failing(2)).watch.suspicious
    assert play(failing(3)).watch.suspicious


def test_verdicts_carry_what_the_app_and_a_person_need():
    _, nudge, block, stop = play(failing(9)).verdicts
    assert nudge.error is ErrorClass.PERMANENT
    assert block.call_keys == (READER.call_key("lookup", {"id": 7}),)
    assert stop.evidence == Evidence(
        "lookup failed 9 times with the same error (permanent).",
        turns=(2, 3, 4, 5, 6, 7, 8, 9),
        tools=("lookup",),
        tokens=800,
        cost_usd=pytest.approx(0.08),
    )


@pytest.mark.parametrize(
    ("result", "rule", "turn"), [("Error: no", "retry", 9), ("7", "repeat", 8)]
)
def test_our_own_refusal_does_not_delay_the_stop(result, rule, turn):
    stop = play([call("get", {}, result)] * 6 + [call("get", {}, REFUSAL)] * 6).stop
    assert (stop.rule, stop.turn) == (rule, turn)


def test_a_call_that_was_only_ever_refused_is_a_failure_like_any():
    assert play([call("get", {}, REFUSAL)] * 12).stop.turn == 9


def test_progress_after_a_nudge_counts_as_heeding_it():
    session = play(failing(4) + fresh(10))
    assert (session.watch.nudges_heeded, session.watch.suspicious) == (1, False)
    assert play(failing(3) + fresh(10)).watch.nudges_heeded == 0
    assert play(failing(9)).watch.nudges_heeded == 0


def test_a_later_loop_climbs_the_ladder_again():
    later = [call("other", {}, "Error: no")] * 4
    assert [action for action, _ in play(failing(4) + fresh(10) + later).rungs].count("nudge") == 2


def test_a_test_command_is_not_blocked_after_new_edits():
    writer = Writer()
    turns = []
    for _ in range(10):
        turns += [call("edit", {"new": writer.code(2)}, "ok"), call("test", {}, "Error: 1 != 2")]
    assert {action for action, _ in play(turns).rungs} == {"warn", "nudge"}


def test_paced_polls_are_never_blocked():
    assert [action for action, _ in play(failing(60, waited_s=30)).rungs] == [
        "warn",
        "nudge",
        "stop",
    ]


def test_rungs_can_be_turned_off():
    rungs = play(failing(9), {"loops": {"nudge": False, "block": False}}).rungs
    assert rungs == [("warn", 3), ("stop", 9)]


def test_observe_mode_gives_the_same_verdicts_unenforced():
    session = play(failing(9), {"mode": "observe"})
    assert session.rungs == LADDER
    assert not any(verdict.enforced for verdict in session.verdicts)


@pytest.mark.parametrize(("sure", "stopped_again_at"), [(True, 18), (False, 10)])
def test_only_a_sure_opening_clears_the_evidence(sure, stopped_again_at):
    session = play(failing(9))
    session.observe(Opening(session.now, sure))
    assert session.play(failing(12)).rungs[-1] == ("stop", stopped_again_at)


def test_a_gap_is_never_evidence():
    session = Session()
    for _ in range(10):
        session.play(failing(2)).observe(Gap(session.now))
    assert session.verdicts == []


def test_an_apps_own_stop_silences_the_watch():
    session = Session()
    assert session.observe(Verdict(START, Action.STOP, "chant", 1, Evidence("x"))) is None
    assert session.play(failing(12)).verdicts == []


def test_a_new_policy_reaches_live_watches():
    session = play(failing(2))
    session.engine.policy = Policy.from_dict({"loops": {"retry": 3}})
    assert session.play(failing(1)).rungs == [("stop", 3)]


def test_parallel_branches_keep_their_own_evidence_and_turns():
    turns = [each for branch in range(2, 602) for each in failing(2, branch=branch)]
    assert play(turns).verdicts == []


def test_a_loop_is_found_among_more_branches_than_are_held():
    turns = [failing(1, branch=branch)[0] for branch in range(2, 302)]
    assert play(turns * 14).stop is not None


def test_independent_calls_are_not_one_long_run():
    session = Session()
    for branch in range(2, 702):
        session.observe(spend(branch=branch))
    assert (session.verdicts, session.watch.turns) == ([], 700)


def test_steps_with_no_spend_count_as_turns_of_unknown_cost():
    session = Session()
    for turn in failing(9):
        session.observe(turn.step())
    assert (session.rungs, session.stop.evidence.cost_usd) == (LADDER, None)


def test_services_that_pass_one_task_round_are_stopped():
    session = Session()
    for hop in range(20):
        session.observe(say("Find the invoice.", agent="ab"[hop % 2], branch=RELAY_BRANCH).step())
    assert session.stop.branch == RELAY_BRANCH
    assert session.watch.turns == 0


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 32, 33, 40, 41])
def test_the_timeline_has_no_hole_at_the_end_of_a_page(count):
    marks = play(fresh(count)).watch.timeline.marks()
    assert [mark.turn for mark in marks] == list(range(1, count + 1))[-32:]


def test_the_timeline_shows_the_recent_steps():
    marks = play(fresh(40) + failing(2)).watch.timeline.marks()
    assert [mark.turn for mark in marks] == list(range(11, 43))
    new, first, again = marks[-3:]
    assert new.action != first.action == again.action
    assert (first.stale, again.stale, again.tools, again.tokens) == (False, True, ("lookup",), 100)
