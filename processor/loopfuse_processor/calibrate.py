"""`loopfuse calibrate`: limits that stop at most a chosen share of runs like the given ones.

This is split-conformal prediction. The Engine, which was fitted elsewhere, gives each good run a
score. If a new run is exchangeable with n others, its score exceeds their k-th smallest with
probability at most 1 - k / (n + 1). There are two scores, the turns taken and how near a loop
rule came to its limit, and each gets half of the rate.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import tomli_w
from rich.console import Console

from loopfuse_core.ladder import LOOP_RULES
from loopfuse_core.policy import Budget, Loops, Policy
from loopfuse_processor.replay.command import BAD_INPUT, UNMET, sessions_in
from loopfuse_processor.replay.files import Files, printable
from loopfuse_processor.replay.sessions import Replayed

_SCORES = 2
_SLACK = 10_000
_LIMITS: dict[str, int] = {rule.NAME: getattr(Loops(), rule.NAME) for rule in LOOP_RULES}
MEASURING = Policy.from_dict(
    {"loops": {name: limit * _SLACK for name, limit in _LIMITS.items()}, "budget": {"turns": False}}
)
"""The default policy, but for the limits to be found, which no run reaches."""


@dataclass
class Scores:
    turns: list[float] = field(default_factory=list)
    risks: list[float] = field(default_factory=list)


class CannotPromise(ValueError):
    pass


def measure(sessions: Iterable[Replayed]) -> dict[str, Scores]:
    """The good runs' scores, by task type."""
    by_type: dict[str, Scores] = defaultdict(Scores)
    for session in sessions:
        if session.outcome in (None, "success"):
            scores = by_type[printable(session.watch.task_type)]
            # No turn limit would spare a run that another budget stops.
            scores.turns.append(math.inf if session.stop else session.peak_turns)
            scores.risks.append(session.peak_risk * _SLACK)
    return by_type


def limits_for(scores: Scores, rate: float) -> dict[str, Any]:
    share, runs = Fraction(str(rate)) / _SCORES, len(scores.turns)
    rank = math.ceil((runs + 1) * (1 - share))
    if rank > runs:
        best = _SCORES / (runs + 1)
        can = f" These can promise {math.ceil(best * 1e4) / 100:g}%." if best < 1 else ""
        needed = math.ceil(1 / share) - 1
        raise CannotPromise(f"too few runs: that rate needs {needed:,}, not {runs:,}.{can}")
    turns, risk = sorted(scores.turns)[rank - 1], sorted(scores.risks)[rank - 1]
    if turns == math.inf:
        raise CannotPromise("too many of these runs exceed the default cost or token budget.")
    # Loop limits are only ever loosened: tighter ones would nudge and block good runs too.
    loops = {
        name: max(limit, math.floor(risk * limit + 1e-3) + 1) for name, limit in _LIMITS.items()
    }
    return {"budget": {"turns": int(turns) + 1}, "loops": loops}


def run(paths: list[Path], rate: float, output: Path | None) -> int:
    errors = Console(stderr=True, highlight=False)
    files = Files(paths, errors)
    by_type = measure(sessions_in(files, MEASURING))
    found: dict[str, dict[str, Any]] = {}
    for task_type, scores in sorted(by_type.items()):
        label = task_type or "(no task type)"
        try:
            limits = found[task_type] = limits_for(scores, rate)
            errors.out(f"{label}: {len(scores.turns):,} runs, {limits['budget']['turns']} turns.")
        except CannotPromise as error:
            errors.out(f"{label}: cannot promise {100 * rate:g}%, {error} It keeps the defaults.")
    if not found:
        errors.out("No policy was written." if by_type else "There were no good runs to read.")
        return BAD_INPUT if files.problems else UNMET
    text = _policy_file(found, by_type, rate)
    try:
        _write(text, output)
    except OSError as error:
        errors.out(printable(f"{output}: {error.strerror}"))
        return BAD_INPUT
    return BAD_INPUT if files.problems else 0


def _policy_file(found: dict[str, dict[str, Any]], task_types: Iterable[str], rate: float) -> str:
    # A type with too few runs must not inherit the limits of the runs that have no type.
    defaults = {"budget": {"turns": Budget().turns}, "loops": _LIMITS}
    named = {name: found.get(name, defaults) for name in sorted(task_types) if name}
    policy = found.get("", {}) | ({"profiles": {"task_type": named}} if named else {})
    heading = (
        f"# Calibrated to stop at most {100 * rate:g}% of runs like the ones it was given.\n\n"
    )
    return heading + tomli_w.dumps(policy)


def _write(text: str, output: Path | None) -> None:
    if output is None:
        print(text, end="")
        return
    with output.open("x", encoding="utf-8") as file:  # Never over a policy that someone wrote.
        file.write(text)
