"""Pairs of a loop and the good work that it most resembles."""

import json

import pytest

from loopfuse_core.message import Message, ToolCall
from tests.core.runs import ALPHABETS, Turn, Writer, call, play, say

scripts = pytest.mark.parametrize("script", ALPHABETS)


def polls(status, count=40):
    return [call("status", {"job": "a"}, status.format(n=n, left=90 - n)) for n in range(count)]


def together(calls):
    made = [ToolCall(str(n), "get", json.dumps(each)) for n, (each, _) in enumerate(calls)]
    answers = [Message("tool", text, call_id=str(n)) for n, (_, text) in enumerate(calls)]
    return Turn(Message("assistant", calls=tuple(made)), answers)


@pytest.mark.parametrize(
    "status",
    [
        "Running, about {left}s remaining",
        "Copying, ETA 00:01:{left}",
        "Building, ready in {left} seconds",
        '{{"state": "running", "estimated_time": {left}}}',
        "Осталось {left} сек",
        "预计还需{left}秒",
        '{{"bytes": 17000000{left}}}',
        "已完成{n}%，失败0条",
        "Error: not ready ({n}/40 replicas available)",
        '{{"error": "not_ready", "progress": {n}}}',
        '{{"success": false, "state": "running", "percent": {n}}}',
    ],
)
def test_a_countdown_or_a_share_done_is_progress(status):
    assert play(polls(status)).rungs == []


@pytest.mark.parametrize(
    "status",
    [
        "Running for {n}s",
        "10:00:{left} 3 items left",
        "Bytes written in {left}ms",
        "Error: rate limited, {left}s remaining",
        "Error: upload failed, try {n}/500 aborted",
        '{{"state": "open", "rate_limit_remaining": {left}}}',
        "sh: line 6{left}: unexpected end of file",
        "Unterminated string starting at: line 1 column 30{left}",
        "We could not complete that. Reference 8812{left}",
        "Vorgang abgebrochen, Vorgangsnummer 5521{left}",
    ],
)
def test_other_moving_numbers_are_not(status):
    assert play(polls(status)).stop.turn <= 9


@pytest.mark.parametrize(
    "error",
    [
        "Unable to reach the ledger",
        "Impossible de joindre le serveur",
        "系统繁忙，无法处理该请求",
        "요청을 처리할 수 없습니다",
        "Не удалось выполнить запрос",
        'Traceback (most recent call last):\n  File "a.py", line 4, in f\nKeyError: host',
    ],
)
def test_varied_commands_meet_one_refusal(error):
    turns = [call("shell", {"cmd": f"sync --try {n}"}, error) for n in range(1, 30)]
    assert play(turns).stop.turn <= 11


def test_a_long_error_is_the_same_whatever_its_numbers():
    assert play(polls("Error: the table is sealed\n" + "17,{n},9912\n" * 900)).stop.turn == 9


@pytest.mark.parametrize("answer", ["invalid", "Invalid address", "Could not find that key", "[]"])
def test_a_verdict_on_each_item_is_no_failure(answer):
    assert play([call("check", {"name": f"user{n}"}, answer) for n in range(60)]).rungs == []


@pytest.mark.parametrize(
    "arguments",
    [
        lambda writer, n: {"nonce": writer.words(1) + str(n)},
        lambda writer, n: {"idempotencyKey": writer.uuid()},
        lambda writer, n: {"attempt": n},
        lambda writer, n: {"url": f"/state?_={n}"},
    ],
)
def test_a_nonce_in_the_arguments_hides_no_loop(arguments):
    writer = Writer()
    turns = [call("get", {"id": 7, **arguments(writer, n)}, {"state": "open"}) for n in range(30)]
    assert play(turns).stop.turn == 8


@scripts
def test_the_same_hits_with_other_scores(script):
    writer, turns = Writer(script), []
    query, hits = writer.words(6), [writer.words(20) for _ in range(5)]
    for word in writer.vocabulary:
        found = [{"text": hit, "score": writer.random.random()} for hit in hits]
        turns.append(call("find", {"q": f"{query} {word}"}, found))
    assert play(turns).stop.turn <= 16


def test_a_short_list_of_hits_is_no_acknowledgement():
    writer = Writer()
    query, hits = writer.words(4), [writer.words(6) for _ in range(3)]
    turns = [call("find", {"q": f"{query} {word}"}, hits) for word in writer.vocabulary]
    assert play(turns).stop.turn <= 16


@pytest.mark.parametrize("nothing", ["[]", '{"rows": [], "total": 0}', "No results found."])
def test_searches_that_keep_finding_nothing(nothing):
    writer = Writer()
    reworded = [call("find", {"q": writer.words(5)}, nothing) for _ in range(30)]
    past_the_end = [call("list", {"page": n}, nothing) for n in range(30)]
    for turns in (reworded, past_the_end):
        assert play(turns).stop.evidence.summary.endswith("found nothing 11 times running.")
    reworded[::8] = [call("find", {"q": writer.words(5)}, writer.text()) for _ in range(4)]
    assert play(reworded).stop is None


def test_parallel_calls_are_new_only_if_one_of_them_is():
    draw = Writer().random.sample
    old = [together([({"id": n}, f"row {n}") for n in draw(range(8), 3)]) for _ in range(40)]
    new = [together([({"id": n}, "ok") for n in (*range(20), 20 + last)]) for last in range(40)]
    assert play(old).stop.turn <= 20
    assert play(new).rungs == []


def test_apologies_in_other_words():
    choose = Writer().random.choice
    sorry = ["I apologise.", "Sorry about that.", "You are right.", "My mistake."]
    again = ["Let me try again.", "I will mend it.", "Here is another go.", "Once more, then."]
    turns = [say(f"{choose(sorry)} {choose(again)}", "Reply with a call.") for _ in range(40)]
    assert play(turns).stop.turn <= 24


@scripts
def test_a_batch_of_sentences_with_a_save_after_each(script):
    writer, save = Writer(script), call("save", {}, "saved")
    items = [call("translate", {"text": writer.words(9)}, "ok") for _ in range(40)]
    assert play([turn for item in items for turn in (item, save)]).stop is None


@pytest.mark.parametrize(("jobs", "sleep_s"), [(3, 10), (5, 30), (8, 30)])
def test_jobs_polled_in_turn_share_one_sleep(jobs, sleep_s):
    checks = [call("status", {"job": job}, "running") for job in range(jobs)]
    lap = [*checks, call("sleep", {"s": sleep_s}, "", waited_s=sleep_s)]
    assert play(lap * 8).stop is None
    assert play(lap * 40).stop.rule in ("cycle", "stall")
    assert play(checks * 8).stop is not None


def test_an_unchanged_status_beside_a_log_that_moves():
    lines, status = Writer().code(100).split("\n"), call("status", {}, "running")
    tails = [call("tail", {}, "\n".join(lines[2 * n : 2 * n + 20])) for n in range(40)]
    assert play([turn for tail in tails for turn in (status, tail)]).stop is None
