"""The fuzzer's seeds, and every input on which it has made a parser fail."""

from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS, as_bytes

FINDINGS = sorted(Path(__file__).with_name("findings").iterdir())


@pytest.mark.parametrize("name", TARGETS)
def test_a_seed_is_read(name):
    target, seeds = TARGETS[name]
    for seed in seeds:
        target(as_bytes(seed))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name[:20])
def test_a_finding_no_longer_fails(path):
    TARGETS[path.name.partition("-")[0]][0](path.read_bytes())
