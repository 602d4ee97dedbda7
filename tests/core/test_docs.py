import json
import re
import tomllib
from pathlib import Path

import msgspec
import pytest
from typer.testing import CliRunner

from loopfuse_core.policy import Policy
from loopfuse_processor.cli import app

DOCS = Path(__file__).parents[2] / "docs"
POLICY = (DOCS / "policy.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", POLICY, re.S))
def test_each_example_is_a_policy(example):
    assert Policy.from_dict(tomllib.loads(example)) != Policy()


@pytest.mark.parametrize("table", ["loops", "budget", "alerts", "fleet"])
def test_every_setting_is_listed_with_its_default(table):
    section = POLICY.split(f"Under `[{table}]`")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| `(\S+)` \|", section, re.M)
    listed = tomllib.loads("\n".join(map(" = ".join, rows)))
    defaults = msgspec.structs.asdict(getattr(Policy(), table))
    assert listed == {key: False if value is None else value for key, value in defaults.items()}


def test_the_example_run_replays(tmp_path):
    example = re.search(r"```json\n(.*?)```", (DOCS / "replay.md").read_text("utf-8"), re.S)[1]
    (path := tmp_path / "run.jsonl").write_text(example)
    row = json.loads(CliRunner().invoke(app, ["replay", str(path), "--json"]).stdout)
    assert (row["id"], row["turns"], row["stopped_at"]) == ("ticket-17", 2, None)
