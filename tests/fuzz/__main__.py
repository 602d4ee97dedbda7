"""Fuzz the parsers with atheris: `python -m tests.fuzz [SECONDS_EACH [TARGET...]]`.

A failing input is written to findings/, where the test suite then replays it.
"""

import copy
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["loopfuse", "loopfuse_core", "loopfuse_processor"]):
    from tests.fuzz.targets import TARGETS, as_bytes

FINDINGS = Path(__file__).with_name("findings")
ODD = [None, True, False, 0, -1, 0.5, 10**30, 1e308, "", "\ud800", "\0", [], {}, [[]], [None]]


def mutate(data, max_size, seed):
    """Most changes to JSON's bytes only break its syntax, so change its values."""
    try:
        document = json.loads(data)
    except ValueError, RecursionError:
        return atheris.Mutate(data, max_size)
    return json.dumps(changed(document, random.Random(seed))).encode()[:max_size]


def changed(value, chance):
    if value and isinstance(value, dict | list) and chance.random() < 0.93:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.05:
            del value[key]
        else:
            value[key] = changed(value[key], chance)
        return value
    if isinstance(value, str) and chance.random() < 0.7:
        text = value.encode(errors="replace")
        return mutate(text, 2 * len(text) + 64, chance.random()).decode(errors="replace")
    return copy.deepcopy(chance.choice([*ODD, [value], {"text": value}]))


def fuzz(name, seconds):
    target, seeds = TARGETS[name]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(as_bytes(seed))
        limits = [f"-max_total_time={seconds}", "-max_len=16384", "-timeout=20", "-verbosity=0"]
        options = [*limits, "-print_final_stats=1", f"-artifact_prefix={FINDINGS}/{name}-", corpus]
        atheris.Setup([name, *options], target, custom_mutator=mutate)
        atheris.Fuzz()


def main(seconds="60", *names):
    if len(names) == 1:
        fuzz(names[0], seconds)  # It ends the process.
    command = [sys.executable, "-m", "tests.fuzz", seconds]
    sys.exit(max(subprocess.run([*command, name]).returncode for name in names or TARGETS))


main(*sys.argv[1:])
