import json
import random
import statistics
import tomllib

from typer.testing import CliRunner

from loopfuse_core.policy import Policy
from loopfuse_processor.calibrate import Scores, limits_for
from loopfuse_processor.cli import app
from tests.replay.histories import history, looping, paging, write


def loopfuse(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def good_runs(count, seed):
    """Of any length, with a hot poll that is often too long for the default policy."""
    draw = random.Random(seed).expovariate
    for number in range(count):
        pages = [("get", {"page": n}, f"row {n}") for n in range(int(draw(1 / 10)))]
        yield history(number, pages + [("poll", {}, "running")] * int(draw(1 / 5)), task_type="job")


def share_stopped(*arguments):
    rows = map(json.loads, loopfuse("replay", "--json", *arguments).stdout.splitlines())
    return statistics.mean(row["stopped_at"] is not None for row in rows)


def test_the_promised_rate_holds_on_other_runs(tmp_path):
    fitted, other = (write(tmp_path / f"{n}.jsonl", good_runs(600, seed=n)) for n in (1, 2))
    policy = tmp_path / "policy.toml"
    assert loopfuse("calibrate", fitted, "--rate", 0.1, "--output", policy).exit_code == 0
    assert 0.02 < share_stopped(other, "--policy", policy) <= 0.1 < share_stopped(other)


def test_the_quantile_is_the_conformal_one():
    scores = Scores(turns=list(range(1, 40)), risks=[n / 10 for n in range(1, 40)])
    limits = limits_for(scores, rate=0.1)  # The 38th of 39, since 38 / 40 is 1 - 0.05.
    assert (limits["budget"]["turns"], limits["loops"]["stall"]) == (39, 39)


def test_too_few_runs_promise_nothing(tmp_path):
    path = write(tmp_path / "a.jsonl", [paging(n, 3) for n in range(198)])
    result = loopfuse("calibrate", path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "cannot promise 1%, too few runs: that rate needs 199, not 198." in result.stderr


def test_each_task_type_stands_alone_and_failed_runs_are_left_out(tmp_path):
    runs = [
        *(paging(n, 3) for n in range(19)),
        *(paging(n, 7, task_type="long", outcome="success") for n in range(19)),
        looping("bad", 90, task_type="long", outcome="failure"),
        paging("only", 2, task_type="rare"),
    ]
    result = loopfuse("calibrate", write(tmp_path / "a.jsonl", runs), "--rate", 0.1)
    policy = Policy.from_dict(tomllib.loads(result.stdout))
    profiles = [policy.profile(task_type=name) for name in ("", "long", "rare")]
    assert [profile.budget.turns for profile in profiles] == [4, 8, 500]
    assert all(profile.loops == Policy().loops for profile in profiles)
    assert "rare: cannot promise" in result.stderr


def test_an_existing_file_is_kept(tmp_path):
    path = write(tmp_path / "a.jsonl", [paging(n, 3) for n in range(19)])
    (policy := tmp_path / "policy.toml").write_text("# Mine")
    assert loopfuse("calibrate", path, "--rate", 0.1, "--output", policy).exit_code == 2
    assert policy.read_text() == "# Mine"
