"""`loopfuse replay`, from its arguments to its exit status."""

import json
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from loopfuse_core import host
from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.policy import Policy, PolicyError
from loopfuse_processor.replay.files import Files, printable
from loopfuse_processor.replay.recordings import recordings
from loopfuse_processor.replay.report import Report
from loopfuse_processor.replay.sessions import Replayed, replay

UNMET, BAD_INPUT = 1, 2


def run(paths: list[Path], policy_path: Path | None, as_json: bool, expect: bool | None) -> int:
    """`expect` is whether every run must be stopped, or none may be."""
    errors = Console(stderr=True, highlight=False)
    try:
        policy = host.load_policy(policy_path)
    except PolicyError as error:
        errors.out(printable(str(error)))
        return BAD_INPUT
    files, report, unmet = Files(paths, errors), Report(Console(highlight=False)), 0
    for session in sessions_in(files, policy):
        if as_json:
            print(json.dumps(session.to_dict()))
        else:
            report.add(session)
        if expect not in (None, bool(session.stop)):
            unmet += 1
            wanted = "a stop" if expect else "no stop"
            errors.out(printable(f"{session.watch.session}: expected {wanted}"))
    report.finish()
    if files.problems:
        errors.out(f"Problems with the input: {files.problems:,}.")
    return BAD_INPUT if files.problems else UNMET if unmet else 0


def sessions_in(files: Files, policy: Policy) -> Iterator[Replayed]:
    reader, session = StepReader(host.load_keys().current), None
    for session in replay(recordings(files, reader, policy), Engine(policy)):
        yield session
    if session is None and not files.problems:
        files.report("the input", "no runs were found")
