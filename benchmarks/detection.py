"""Detection figures on graded runs: `python benchmarks/detection.py FOLDER`.

Each line of each `*.jsonl.gz` is a run with `messages`, `source`, `outcome` and `ended`.
docs/detection.md defines the figures.
"""

import gzip
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from loopfuse_core import host
from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader, recorded_events
from loopfuse_core.message import from_chat
from loopfuse_core.policy import Loops, Policy
from loopfuse_core.verdict import Action
from loopfuse_processor.replay.recordings import Recording
from loopfuse_processor.replay.sessions import Replayed, replay

LIMITS = range(7, 14)
RUNAWAY_TURNS = 15
MOST_FALSE = 0.002
Counts = Counter[str]


def count(run: dict, session: Replayed) -> Counts:
    turns = session.watch.turns
    cut = bool(session.stop and session.stop.turn < turns)
    if run["outcome"] == "success":
        rungs = {action.value: 1 for action in session.verdicts if action is not Action.STOP}
        return Counter(good=1, false=int(cut), **rungs)
    if run["outcome"] != "failure":
        return Counter()
    runaway = run["ended"].endswith("_limit") and turns >= RUNAWAY_TURNS
    tokens = {"spent": session.watch.tokens, "saved": session.tokens_saved}
    return Counter(runaways=int(runaway), caught=int(runaway and cut), **tokens)


def measure(folder: Path) -> dict[int, dict[str, Counts]]:
    """By the limit of `stall` and `cycle`, and then by source."""
    reader = StepReader(host.load_keys().current)
    engines = {limit: Engine(Policy(loops=Loops(stall=limit, cycle=limit))) for limit in LIMITS}
    counts: dict[int, dict[str, Counts]] = {limit: defaultdict(Counter) for limit in LIMITS}
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path) as lines:
            for run in map(json.loads, lines):
                messages = list(map(from_chat, run["messages"]))
                events = list(recorded_events(reader, messages, [0] * len(messages)))
                for limit, engine in engines.items():
                    (session,) = replay([Recording("", events)], engine)
                    counts[limit][run["source"]] += count(run, session)
    return counts


def total(by_source: dict[str, Counts], without: str = "") -> Counts:
    return sum((each for source, each in by_source.items() if source != without), Counter())


def show(label: object, n: Counts) -> None:
    print(
        f"  {label!s:32} good stopped {n['false']}/{n['good']},"
        f" caught {n['caught']}/{n['runaways']}, saved {n['saved'] / (n['spent'] or 1):.1%};"
        f" good warned {n['warn']}, nudged {n['nudge']}, blocked {n['block']}"
    )


def main() -> None:
    counts = measure(Path(sys.argv[1]))
    print("By source, at the default")
    for source, each in counts[Loops().stall].items():
        show(source, each)
    print("By limit")
    for limit in LIMITS:
        show(limit, total(counts[limit]))
    print(f"Each source at the lowest limit that stops at most {MOST_FALSE:.1%} of the others'")
    held_out: dict[str, Counts] = {}
    for source in counts[LIMITS[0]]:
        others = {limit: total(counts[limit], without=source) for limit in LIMITS}
        safe = [limit for limit, n in others.items() if n["false"] <= MOST_FALSE * n["good"]]
        limit = min(safe, default=LIMITS[-1])
        held_out[source] = counts[limit][source]
        show(f"{source} at {limit}", held_out[source])
    show("all", total(held_out))


if __name__ == "__main__":
    main()
