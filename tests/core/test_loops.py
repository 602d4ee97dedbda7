"""Loops in many wordings: each must be stopped in time by the default policy."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from loopfuse_core.history import StepReader
from loopfuse_core.keys import Key
from tests.core.runs import ALPHABETS, Writer, call, play, say

scripts = pytest.mark.parametrize("script", ALPHABETS)
ERRORS = [
    "internal error",
    "ERROR: upstream refused the request",
    "Error: order not found",
    "KeyError: 'customer'",
    'Traceback (most recent call last):\n  File "a.py", line 3\nValueError: bad',
    "503 Service Unavailable",
    "HTTP 403 Forbidden",
    "[2031-02-03 10:00:00] FATAL could not open the ledger",
    '{"ok": false, "message": "no"}',
    '{"error": {"code": 13, "message": "sealed"}}',
    '{"status": "failed"}',
    "{'error': 'sealed'}",
    "Fehler: Verbindung unterbrochen",
    "Erreur interne du serveur",
    "Ошибка: сервер недоступен",
    "内部错误，请联系管理员",
    "サーバーエラーが発生しました",
    "خطأ في الخادم",
]


def moment(n):
    return datetime(2031, 2, 3, 9, 58, 50, tzinfo=UTC) + timedelta(seconds=n * 1.7321)


def token(n, alphabet, length):
    return "".join(random.Random(n).choices(alphabet, k=length))


HEX, BASE62 = "0123456789abcdef", "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
VOLATILE = {
    "iso": lambda n: moment(n).isoformat(),
    "rfc 2822": lambda n: moment(n).strftime("%a, %d %b %Y %H:%M:%S GMT"),
    "ctime": lambda n: moment(n).ctime(),
    "american": lambda n: moment(n).strftime("%m/%d/%Y %I:%M:%S %p"),
    "dotted": lambda n: moment(n).strftime("%d.%m.%Y %H.%M.%S"),
    "french": lambda n: moment(n).strftime("%Hh%Mm%Ss"),
    "chinese": lambda n: moment(n).strftime("%Y年%m月%d日 %H时%M分%S秒"),
    "compact": lambda n: moment(n).strftime("%Y%m%dT%H%M%SZ"),
    "log": lambda n: moment(n).strftime("%d/%b/%Y:%H:%M:%S +0000"),
    "epoch": lambda n: str(1_790_000_000 + 2 * n),
    "epoch ms": lambda n: str(1_790_000_000_000 + 1731 * n),
    "epoch float": lambda n: str(1_790_000_000 + n * 1.7321),
    "duration": lambda n: f"in {n * 13 + 5}ms",
    "seconds": lambda n: f"({n * 0.37:.2f} seconds)",
    "minutes": lambda n: f"up 3m{n}s",
    "labelled": lambda n: f'"elapsed": {n * 0.37}, "latency_ms": {n + 9}, "attempt": {n}',
    "uuid": lambda n: Writer(seed=n).uuid(),
    "hex": lambda n: "ref " + token(n, HEX, 32),
    "short hex": lambda n: "ref " + token(n, HEX, 12),
    "prefixed": lambda n: "req_" + token(n, BASE62, 24),
    "ulid": lambda n: "01" + token(n, "0123456789ABCDEFGHJKMNPQRSTVWXYZ", 24),
    "request number": lambda n: f"Request-Id: {9000 + n}",
    "address": lambda n: f"<Job at 0x7f{token(n, HEX, 10)}>",
}


def assert_stopped(turns, by, rule=None, after=2):
    stop = play(turns).stop
    assert stop is not None
    assert after <= stop.turn <= by
    assert rule in (None, stop.rule)


@pytest.mark.parametrize("error", ERRORS)
def test_one_call_failing_while_the_reasoning_changes(error):
    writer = Writer()
    turns = [call("get", {"id": 1}, error, thought=writer.text(2)) for _ in range(30)]
    assert_stopped(turns, by=9, rule="retry")


@pytest.mark.parametrize("error", ERRORS)
def test_tweaked_arguments_and_one_error(error):
    ids = ["AB-77", "ab-77", "#AB-77"]
    tweaks = [{"id": ids[n % 3], "timeout": n + 5, "verbose": n % 2 == 0} for n in range(30)]
    assert_stopped([call("get", tweak, error) for tweak in tweaks], by=12, rule="retry")


@pytest.mark.parametrize("volatile", VOLATILE)
@pytest.mark.parametrize("shape", ["{}", "queue is empty {}", "Error: sealed, {}", "{} LONG"])
def test_a_result_that_differs_only_in_what_is_volatile(volatile, shape):
    shape = shape.replace("LONG", Writer().text(20))
    turns = [call("check", {}, shape.format(VOLATILE[volatile](n))) for n in range(30)]
    assert_stopped(turns, by=10)


@pytest.mark.parametrize(
    "error", ["Error at line {}: bad token", "Fehler in Zeile {}", "第{}行错误"]
)
def test_a_counter_in_an_error(error):
    assert_stopped([call("make", {}, error.format(100 + 15 * n)) for n in range(30)], by=10)


@pytest.mark.parametrize(
    "error", ["ModuleNotFoundError: No module named 'x'", "sh: x: command not found"]
)
def test_varied_commands_that_lack_one_thing(error):
    writer = Writer()
    turns = [call("sh", {"line": f"run --{writer.words(1)} x"}, error) for _ in range(30)]
    assert_stopped(turns, by=12, rule="retry")


def test_varied_tries_that_meet_two_errors_in_turn():
    errors = ["Error: the table is locked", "Error: the disk is full"]
    assert_stopped([call("put", {"mode": n}, errors[n % 2]) for n in range(30)], by=14)


FILLERS = {
    "thought": lambda writer, n: call("think", {"thought": writer.text(1)}, ""),
    "echoed note": lambda writer, n: call("note", {"text": (text := writer.text(2))}, text),
    "clock": lambda writer, n: call("date", {}, moment(n).isoformat()),
    "listing": lambda writer, n: call("ls", {}, "a.py\nb.py"),
}


@scripts
@pytest.mark.parametrize("filler", FILLERS)
@pytest.mark.parametrize("result", ["Error: sealed", '{"state": "open"}'])
def test_filler_between_repeats(script, filler, result):
    writer = Writer(script)
    rounds = [(call("get", {"id": 1}, result), FILLERS[filler](writer, n)) for n in range(30)]
    assert_stopped([turn for pair in rounds for turn in pair], by=18)


def test_one_failing_call_between_deeds_that_do_not_mend_it():
    rounds = [
        (call("deploy", {}, "Error: sealed"), call("set", {"key": "wait", "value": n}, "ok"))
        for n in range(30)
    ]
    assert_stopped([turn for pair in rounds for turn in pair], by=24, after=16)


@pytest.mark.parametrize("period", range(2, 17))
@pytest.mark.parametrize("lines", [1, 30, 200])
def test_cycles_of_every_period(period, lines):
    writer = Writer(seed=period)
    files = [writer.code(lines) for _ in range(period)]
    turns = [
        call("read", {"path": f"{n % period}.py"}, files[n % period], thought=writer.text(2))
        for n in range(60)
    ]
    assert_stopped(turns, by=2 * period + 10, after=2 * period + 1, rule="cycle")


@scripts
@pytest.mark.parametrize("hits", [5, 9])
def test_a_reworded_search_that_finds_the_same_hits(script, hits):
    writer = Writer(script)
    stem, pool = (
        writer.words(4),
        [{"title": writer.words(4), "body": writer.text(1)} for _ in range(9)],
    )
    turns = [
        call(
            "search",
            {"q": f"{stem} {writer.words(1)}"},
            writer.random.sample(pool[: hits + 1], hits),
        )
        for _ in range(40)
    ]
    assert_stopped(turns, by=16, rule="stall")


@scripts
def test_a_reworded_search_whose_results_quote_the_query(script):
    writer = Writer(script)
    stem, hits = writer.words(4), writer.text(10)
    queries = [f"{stem} {writer.words(1)}" for _ in range(40)]
    turns = [call("search", {"q": query}, f"Results for {query}:\n{hits}") for query in queries]
    assert_stopped(turns, by=16, rule="stall")


def test_paging_through_a_server_that_ignores_the_page():
    rows = Writer().code(200)
    assert_stopped([call("list", {"table": "a", "page": n}, rows) for n in range(40)], by=16)


@scripts
@pytest.mark.parametrize("agents", [2, 3, 5])
@pytest.mark.parametrize("names_target", [False, True])
def test_a_ring_of_handoffs_with_reworded_reasons(script, agents, names_target):
    writer = Writer(script)
    reasons = [writer.words(14) for _ in range(agents)]

    def handoff(n):
        target = f"agent{(n + 1) % agents}"
        arguments = {"reason": f"{writer.words(2)} {reasons[n % agents]}"}
        tool = "transfer" if names_target else f"to_{target}"
        arguments |= {"to": target} if names_target else {}
        return call(tool, arguments, f"Now with {target}.", agent=f"agent{n % agents}")

    assert_stopped(map(handoff, range(40)), by=agents + 14)


@scripts
def test_a_review_in_which_nothing_changes(script):
    writer = Writer(script)
    work, objection = writer.code(20), writer.text(3)
    rounds = [
        (
            say(f"v{n}\n{work}", agent="author"),
            say(f"{writer.words(2)} {objection}", agent="critic"),
        )
        for n in range(20)
    ]
    assert_stopped([turn for pair in rounds for turn in pair], by=16)


@pytest.mark.parametrize("as_user", [False, True])
@pytest.mark.parametrize(
    "phrases",
    [["Danke!", "Gern.", "Bis bald!", "Ebenso!", "Vielen Dank!"], ["谢谢", "不客气", "再见", "👍"]],
)
def test_pleasantries(phrases, as_user):
    pick = random.Random(1).choice
    turns = [
        say(pick(phrases), pick(phrases) if as_user else None, agent="ab"[n % 2]) for n in range(60)
    ]
    assert_stopped(turns, by=24)


@pytest.mark.parametrize(
    "command",
    [
        "Action: find[x]",
        "Action {n}: find[x]",
        "Action: find\nAction Input: x",
        "Aktion: suche(x)",
        "```sh\nfind x\n```",
        '<tool>{{"name": "find"}}</tool>',
    ],
)
@pytest.mark.parametrize("observation", ["Observation: nothing", "Observation {n}: nothing"])
def test_plain_text_protocols(command, observation):
    writer = Writer()
    turns = [
        say(f"Thought: {writer.text(1)}\n{command.format(n=n)}", observation.format(n=n))
        for n in range(30)
    ]
    assert_stopped(turns, by=9)


@pytest.mark.parametrize("result", ['{"state": "running"}', "Error 429: slow down"])
def test_pauses_buy_patience_but_not_for_ever(result):
    assert_stopped([call("poll", {}, result, waited_s=30)] * 200, by=60, after=40)


def test_a_repeated_note_counts_from_its_first_time():
    note = call("escalate", {"summary": "The customer wants a refund for the order."}, "Done")
    assert_stopped([note] * 20, by=8, after=8, rule="repeat")


def test_one_slow_step_buys_no_patience():
    assert_stopped([call("build", {}, "built", waited_s=900)] + [call("ls", {}, "a")] * 30, by=9)


def test_good_work_earns_no_credit():
    writer = Writer()
    work = [call("read", {"n": n}, writer.text()) for n in range(200)]
    assert_stopped(work + [call("read", {"n": -1}, "none")] * 20, by=208, after=208)


def test_verdicts_do_not_depend_on_the_key():
    writer = Writer()
    hits = [writer.text(1) for _ in range(8)]
    turns = [
        call("search", {"q": f"a b c {n}"}, "".join(writer.random.sample(hits, 8)))
        for n in range(30)
    ]
    rungs = [play(turns, reader=StepReader(Key.derive(secret))).rungs for secret in "abcde"]
    assert rungs[0][-1][0] == "stop"
    assert all(each == rungs[0] for each in rungs)
