"""What frameworks put around a turn: handoffs, reminders, and observations in other roles."""

from dataclasses import replace

import pytest

from loopfuse_core.history import recorded_events
from loopfuse_core.message import Message
from loopfuse_core.step import Step
from tests.core.runs import ALPHABETS, READER, Writer, call, failing, play, say

REMINDERS = [
    "This is step {n} of 100.",
    "[{n}/100 turns used]",
    "You have {n} tool calls left.",
    "Context: {n},120 tokens. Keep going.",
    "当前是第{n}轮",
    "Шаг {n} из 100",
]


def followed_by(turn, text="", attachments=()):
    return replace(turn, answers=[*turn.answers, Message("user", text, attachments=attachments)])


def handoff(agent, to, thought="", **arguments):
    return call(f"transfer_to_{to}", arguments, {"assistant": to}, agent=agent, thought=thought)


@pytest.mark.parametrize("script", ALPHABETS)
@pytest.mark.parametrize("place", ["thought", "report"])
@pytest.mark.parametrize("is_new", [True, False])
def test_what_a_worker_hands_back_is_its_result(script, place, is_new):
    writer, turns = Writer(script), []
    first = writer.text()
    for _ in range(30):
        report = {place: writer.text() if is_new else first}
        turns += [handoff("lead", "worker"), handoff("worker", "lead", **report)]
    assert (play(turns).stop is None) == is_new


def test_like_tasks_are_no_ping_pong_if_the_worker_does_them():
    writer, turns = Writer(), []
    for n in range(30):
        work = call("write", {"path": f"{n}.md", "text": writer.words(9)}, "ok", agent="worker")
        turns += [handoff("lead", "worker", task=writer.words(9)), work, handoff("worker", "lead")]
    assert play(turns).stop is None


@pytest.mark.parametrize("reminder", REMINDERS)
@pytest.mark.parametrize("turn", [*failing(1), call("save", {}, "ok"), say("Action: ls", "a.txt")])
def test_a_reminder_after_the_results_hides_no_loop(reminder, turn):
    stop = play([followed_by(turn, reminder.format(n=n)) for n in range(30)]).stop
    assert stop.turn == play([turn] * 30).stop.turn


def test_any_number_in_a_note_after_a_failure_hides_no_loop():
    turns = [followed_by(turn, f"Spent: ${n + 10}") for n, turn in enumerate(failing(30))]
    assert (play(turns).stop.rule, play(turns).stop.turn) == ("retry", 9)


@pytest.mark.parametrize("result", ["ok", "Error: the key is unbound"])
def test_a_screenshot_after_the_result_counts(result):
    press = call("press", {"key": "down"}, result)
    assert play([followed_by(press, attachments=(f"png{n}",)) for n in range(40)]).rungs == []


@pytest.mark.parametrize("seen", ["Page {n} of 40", "{n} items left", "Turn {n}: you see {word}"])
def test_an_observation_after_a_receipt_counts(seen):
    press, writer = call("press", {"key": "down"}, "ok"), Writer()
    turns = [followed_by(press, seen.format(n=n, word=writer.words(3))) for n in range(40)]
    assert play(turns).rungs == []


def test_a_recorded_system_message_is_the_result_only_if_nothing_else_is():
    reply, note, result = Message("assistant", "ls"), Message("system", "a"), Message("user", "b")
    events = recorded_events(READER, [reply, note, reply, result, note], [0] * 5)
    steps = [event for event in events if isinstance(event, Step)]
    assert steps == [say("ls", answer, waited_s=0).step(at=0) for answer in "ab"]


def test_a_ping_pong_is_stopped_though_each_answer_retells_it():
    writer, turns = Writer(), []
    story, summary = writer.code(60), writer.code(20)
    for n in range(30):
        turns.append(call("to_worker", {}, f"{story}\nhop {n}", agent="lead"))
        turns.append(call("to_lead", {}, f"{summary}\nhop {n} back", agent="worker"))
    assert play(turns).stop is not None
