"""Good runs that look like loops: the default policy must neither stop nor block them."""

import pytest

from tests.core.runs import ALPHABETS, Writer, call, play, say

scripts = pytest.mark.parametrize("script", ALPHABETS)


def assert_left_alone(turns, may_nudge=False):
    allowed = {"warn", "nudge"} if may_nudge else {"warn"}
    assert [rung for rung in play(turns).rungs if rung[0] not in allowed] == []


def rounds(count, make):
    return [turn for n in range(count) for turn in make(n)]


@pytest.mark.parametrize("rows", [1, 20, 300])
@pytest.mark.parametrize("kind", ["numbers", "ids", "times"])
def test_paging(rows, kind):
    writer = Writer()
    cell = {
        "numbers": lambda: writer.random.randrange(10**4),
        "ids": writer.uuid,
        "times": lambda: 1_790_000_000 + writer.random.randrange(10**6),
    }[kind]
    pages = [[{"value": cell(), "state": "paid"} for _ in range(rows)] for _ in range(60)]
    assert_left_alone(
        [call("list", {"table": "a", "page": n}, page) for n, page in enumerate(pages)]
    )


@pytest.mark.parametrize(
    "status",
    [
        "{n}%",
        '{{"done": {n}, "errors": 0, "at": "10:00:{n:02}"}}',
        '{{"done": {n}, "error": null}}',
        '{{"step": {n}, "error": 0.{n}1}}',
        "Imported {n} rows, 3 failed",
        "Errors: 0, imported: {n}",
        "Failed: 2, passed: {n}",
        "No errors so far; {n} files scanned",
        "0 failed, {n} passed",
        "training error 0.{n}3",
        "error rate {n}/1000",
        "已处理{n}条，错误数：0",
        "Fehler: 0, fertig: {n}",
        "item SO-4821{n:02}",
        "LONG\nprocessed {n}\nLONG",
    ],
)
@pytest.mark.parametrize("jobs", [1, 3])
def test_polls_that_move(status, jobs):
    status = status.replace("LONG", Writer().code(15))
    polls = rounds(
        60, lambda n: [call("poll", {"job": j}, status.format(n=n)) for j in range(jobs)]
    )
    assert_left_alone(polls, may_nudge=jobs > 1 and len(status) > 100)


@pytest.mark.parametrize("pause", [[], [call("sleep", {"s": 60}, "", waited_s=60)]])
def test_a_large_status_that_moves_in_one_place(pause):
    lines = Writer().code(300)
    turns = rounds(100, lambda n: [call("poll", {}, f"{lines}\ndone {n}\n{lines}"), *pause])
    assert_left_alone(turns)


def test_a_queue_that_only_shrinks():
    writer = Writer()
    queue = [writer.words(5) for _ in range(40)]
    assert_left_alone([call("pending", {}, "\n".join(queue[n:])) for n in range(40)])


@pytest.mark.parametrize("ids", [3, 20])
def test_draining_ids_with_one_call(ids):
    writer = Writer()
    assert_left_alone([call("next", {}, [writer.uuid() for _ in range(ids)]) for _ in range(50)])


@pytest.mark.parametrize("wait_s", [5, 10, 30, 300])
def test_paced_polls(wait_s):
    assert_left_alone([call("poll", {}, "running", waited_s=wait_s)] * 22)


@pytest.mark.parametrize("error", ["429 Too Many Requests", '{"ok": false, "retryable": true}'])
@pytest.mark.parametrize("first_s", [0.5, 1, 2])
def test_backoff(error, first_s):
    writer = Writer()

    def spell(n):
        tries = [call("get", {"id": n}, error, waited_s=first_s * 2**k) for k in range(7)]
        return [*tries, call("get", {"id": n}, writer.text())]

    assert_left_alone(rounds(8, spell))


@pytest.mark.parametrize("lines", [0, 20, 300])
def test_a_poll_that_moves_only_now_and_then(lines):
    body = Writer().code(lines)
    polls = [call("poll", {}, f"{body}\n{n // 6}%") for n in range(200)]
    assert play(polls).stop is None


def test_flaky_calls_that_succeed_in_the_end():
    def item(n):
        return [call("put", {"id": n}, "503 Service Unavailable")] * 3 + [
            call("put", {"id": n}, "ok")
        ]

    assert play(rounds(60, item)).stop is None


def test_a_long_paced_wait_leaves_no_debt():
    writer = Writer()
    pages = [call("open", {"url": n}, writer.text()) for n in range(5)]
    polls = [call("poll", {}, "running", waited_s=6)] * 22
    assert_left_alone(pages + polls + pages)


def test_backoff_through_a_sleep_tool():
    def attempt(n):
        return [call("get", {}, "Error 429"), call("sleep", {"s": 10 + n}, "", waited_s=10 + n)]

    assert_left_alone(rounds(20, attempt))


BATCHES = {
    "by number": lambda w, n: call("archive", {"id": n, "notify": False}, {"success": True}),
    "by id": lambda w, n: call("archive", {"id": w.uuid()}, ""),
    "by time": lambda w, n: call("book", {"slot": f"{8 + n // 60}:{n % 60:02}"}, "booked"),
    "by request id": lambda w, n: call("close", {"request_id": n}, "ok"),
    "grid": lambda w, n: call("paint", {"x": n % 10, "y": n // 10}, "ok"),
    "files": lambda w, n: call("write", {"path": f"{n}.py", "text": w.code()}, "ok"),
    "commands": lambda w, n: call("sh", {"line": f"mv old/{n}.txt new"}, ""),
    "messages": lambda w, n: call("post", {"text": w.text(1)}, {"id": w.uuid()}),
    "one letter": lambda w, n: call("mail", {"to": w.words(2), "body": Writer().text()}, "Queued."),
    "wordy receipt": lambda w, n: call("close", {"id": n}, Writer().text(3)),
    "template": lambda w, n: call("host", {"id": n}, f"{Writer().code(200)}\nserial {n}"),
    "empty searches": lambda w, n: call("search", {"name": w.words(2)}, []),
}


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("check_every", [0, 1, 3])
def test_batches(batch, check_every):
    writer, check = Writer(seed=1), call("quota", {}, "within quota")

    def item(n):
        return [
            BATCHES[batch](writer, n),
            *([check] if check_every and n % check_every == 0 else []),
        ]

    assert_left_alone(rounds(120, item), may_nudge=check_every == 1)


@pytest.mark.parametrize(
    "miss",
    [
        "Error: not found",
        "Error 404",
        "Error: no customer has that id",
        "Error: order {n} is out of stock",
        '{{"error": "not_found"}}',
        "Fehler: nicht gefunden",
        "错误：未找到",
    ],
)
def test_lookups_that_mostly_miss(miss):
    writer = Writer()
    results = [writer.text(1) if n % 25 == 24 else miss.format(n=n) for n in range(100)]
    assert_left_alone([call("get", {"id": n}, result) for n, result in enumerate(results)])


def test_items_that_often_fail_alike():
    results = ["ok" if n % 4 == 3 else "Error: already archived" for n in range(120)]
    assert_left_alone([call("archive", {"id": n}, each) for n, each in enumerate(results)])


@scripts
@pytest.mark.parametrize("output", ["shrinking", "passing", "counting"])
def test_edit_and_test(script, output):
    writer = Writer(script)
    failures = [f"FAILED test_{n} - AssertionError: {writer.words(6)}" for n in range(30)]

    def attempt(n):
        result = {
            "shrinking": "\n".join(failures[n:]),
            "passing": f"12 passed in {n}.2s",
            "counting": f"FAILED (failures={130 - n})",
        }[output]
        return [call("edit", {"new": writer.code(3)}, "ok"), call("test", {}, result)]

    assert_left_alone(rounds(30, attempt))


@scripts
@pytest.mark.parametrize(("looks", "reads"), [(1, 3), (1, 1), (2, 1), (3, 2)])
def test_a_long_run_that_looks_back_often(script, looks, reads):
    writer, pages = Writer(script), []

    def stretch(_):
        new = [call("open", {"url": len(pages) + k}, writer.text()) for k in range(reads)]
        pages.extend(new)
        return new + writer.random.choices(pages[-6:], k=looks)

    assert_left_alone(rounds(480 // (looks + reads), stretch), may_nudge=looks > reads)


@pytest.mark.parametrize("files", [5, 16, 40])
def test_reading_everything_a_second_time(files):
    writer = Writer()
    first = [call("read", {"path": n}, writer.code(30)) for n in range(files)]
    assert_left_alone(first + first)


@scripts
@pytest.mark.parametrize(
    "thought", ["", "I will hand this over so that the next part of the task gets done."]
)
def test_a_supervisor_and_its_worker(script, thought):
    writer = Writer(script)

    def job(_):
        return [
            call("to_worker", {}, "Now with worker.", agent="boss", thought=thought),
            call("search", {"q": writer.words(4)}, writer.text(), agent="worker"),
            call("to_boss", {}, "Now with boss.", agent="worker", thought=thought),
        ]

    assert_left_alone(rounds(100, job))


@scripts
def test_a_review_that_changes_the_work(script):
    writer = Writer(script)
    lines = writer.code(40).splitlines()

    def round_(n):
        lines[n : n + 2] = writer.code(2).splitlines()
        point = f"Not yet. {writer.text(1)}"
        return [say("\n".join(lines), agent="author"), say(point, agent="critic")]

    assert_left_alone(rounds(30, round_))


@scripts
def test_similar_queries_with_new_evidence(script):
    writer = Writer(script)
    stem = writer.words(4)
    assert_left_alone(
        [call("search", {"q": stem + writer.words(1)}, writer.text()) for _ in range(300)]
    )


@scripts
@pytest.mark.parametrize("wait_s", [0, 5])
def test_being_told_to_continue(script, wait_s):
    writer = Writer(script)
    assert_left_alone([say(writer.text(), "continue", waited_s=wait_s) for _ in range(100)])


@pytest.mark.parametrize("wait_s", [4, 90])
def test_an_impatient_person(wait_s):
    asking = [call("track", {"id": 1}, "in transit"), say("Not yet.", "Any news?", waited_s=wait_s)]
    assert_left_alone(asking * 300)


def test_reported_progress_outweighs_repetition():
    assert_left_alone([call("turn_crank", {}, "ok", progress=n + 1) for n in range(50)])
    assert play([call("turn_crank", {}, "ok", progress=1)] * 50).stop.turn == 8
