import gzip
import json

import pytest
from typer.testing import CliRunner

from loopfuse_processor.cli import app
from loopfuse_processor.replay import files
from tests.replay.histories import history, looping, paging, write


def replay(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)])


def stops(result):
    return {row["id"]: row["stopped_at"] for row in map(json.loads, result.stdout.splitlines())}


@pytest.fixture
def both(tmp_path):
    return write(tmp_path / "runs.jsonl", [looping("loop", 20), paging("good", 25)])


def test_a_line_of_json_a_run(both):
    result = replay(both, "--json")
    loop, good = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 0
    assert (loop["nudged_at"], loop["stopped_at"], loop["reason"]) == (4, 9, "retry")
    assert loop["evidence"]["tools"] == ["get"]
    assert 0 < loop["tokens_saved"] < loop["tokens"]
    assert (good["stopped_at"], good["turns"], good["cost_usd"]) == (None, 26, None)


def test_the_report(both):
    report = replay(both).stdout
    assert "loop: stopped at turn 9 of 21 (retry)\n  get failed 9 times" in report
    longest = report[report.index("Longest runs") : report.index("Costliest runs")]
    assert longest.index("good") < longest.index("loop")
    assert "Runs: 2. Stopped: 1 (1 retry)." in report


def test_ids_stay_text(tmp_path):
    report = replay(write(tmp_path / "a.jsonl", [looping("[/bold]\x1b[2J\ud800", 12)])).stdout
    assert "[/bold]\\x1b[2J\\ud800: stopped" in report


def test_times_tell_a_paced_poll_from_a_hot_one(tmp_path):
    polls = [("poll", {}, "running")] * 20
    path = write(tmp_path / "a.jsonl", [history("hot", polls), history("paced", polls, pause_s=30)])
    assert stops(replay(path, "--json")) == {"hot": 8, "paced": None}


def test_a_policy_applies_by_task_type(tmp_path):
    (policy := tmp_path / "p.toml").write_text("profiles.task_type.short.budget.turns = 3")
    path = write(tmp_path / "a.jsonl", [paging("a", 9), paging("b", 9, task_type="short")])
    assert stops(replay(path, "--json", "--policy", policy)) == {"a": None, "b": 3}
    policy.write_text("budget.turn = 3")
    result = replay(path, "--policy", policy)
    assert (result.exit_code, "Did you mean turns?" in result.stderr) == (2, True)


def test_a_folder_of_incidents_is_a_regression_test(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "notes.md").write_text("Not a run.")
    write(tmp_path / "old" / "a.jsonl", [looping("a", 12)])
    assert replay(tmp_path, "--expect", "stop").exit_code == 0
    assert replay(tmp_path, "--expect", "no-stop").exit_code == 1
    write(tmp_path / "b.jsonl", [paging("b", 3)])
    result = replay(tmp_path, "--expect", "stop")
    assert (result.exit_code, result.stderr) == (1, "b: expected a stop\n")


def test_no_runs_is_not_a_pass(tmp_path):
    assert replay(tmp_path, "--expect", "stop").exit_code == 2


@pytest.mark.parametrize(
    "save",
    [gzip.compress, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"), bytes.strip],
)
def test_files_as_people_save_them(both, save):
    both.write_bytes(save(both.read_bytes()))
    assert stops(replay(both, "--json")) == {"loop": 9, "good": None}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "cut', "not JSON"),
        ("[" * 900_000, "nested too deeply"),  # Python reads as deep as its stack allows.
        ("x" * 2_000_001, "longer than 1,000,000"),
        ('{"id": "a"}', "`messages`"),
        ('{"messages": [{"role": "ai"}]}', "messages[0].role"),
        ('{"messages": [{"role": "user", "t": "noon"}]}', "messages[0].t"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"name": "a"}]}]}', "`function`"),
        ('{"resourceSpans": 5}', "OTLP/JSON"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_loses_no_other(both, monkeypatch, line, cause):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 1_000_000)
    first, second = both.read_text().splitlines()
    both.write_text(f"{first}\n{line}\n{second}\n")
    result = replay(both, "--json")
    assert (result.exit_code, stops(result)) == (2, {"loop": 9, "good": None})
    assert result.stderr.startswith(f"{both}:2: ")
    assert cause in result.stderr


def test_a_missing_or_cut_file_loses_no_other(both, tmp_path):
    (cut := tmp_path / "cut.gz").write_bytes(gzip.compress(both.read_bytes())[:40])
    result = replay(tmp_path / "none", cut, both, "--json")
    assert (result.exit_code, len(stops(result))) == (2, 2)
    assert "none: No such file" in result.stderr
    assert "cut.gz: Compressed file ended" in result.stderr


def test_spans_of_another_instrumentation(tmp_path):
    def span(number):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.conversation.id": "talk",
            "gen_ai.tool.name": "get",
            "gen_ai.tool.call.arguments": "{}",
            "gen_ai.tool.call.result": "Error: sealed",
        }
        return {
            "traceId": "ab" * 16,
            "spanId": f"{number:016x}",
            "startTimeUnixNano": number * 10**9,
            "endTimeUnixNano": number * 10**9 + 1000,
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }

    lines = [{"resourceSpans": [{"scopeSpans": [{"spans": [span(n)]}]}]} for n in range(12, 0, -1)]
    assert stops(replay(write(tmp_path / "spans.jsonl", lines), "--json")) == {"talk": 9}
