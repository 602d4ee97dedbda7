"""Recordings through the Engine, to one result a session."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from loopfuse_core.engine import Engine, Watch
from loopfuse_core.step import Step
from loopfuse_core.verdict import Action, Verdict
from loopfuse_core.wire import AnyEvent
from loopfuse_processor.replay.recordings import Recording

MAX_OPEN_SESSIONS = 50_000
"""Spans do not say when a session ends, so past this many the longest idle one is taken to have."""


class Replayed:
    """One session, and the first verdict on each rung."""

    def __init__(self, watch: Watch, outcome: str | None) -> None:
        self.watch, self.outcome = watch, outcome
        self.verdicts: dict[Action, Verdict] = {}
        self.tokens_at_stop = 0
        self.peak_turns, self.peak_risk = 0, 0.0

    def take(self, engine: Engine, events: Iterable[AnyEvent]) -> None:
        watch = self.watch
        for event in events:
            verdict = engine.observe(watch, event)
            if verdict and not self.stop:
                self.verdicts.setdefault(verdict.action, verdict)
                self.tokens_at_stop = watch.tokens
            if isinstance(event, Step):
                self.peak_turns = max(self.peak_turns, watch.run_turns)
                self.peak_risk = max(self.peak_risk, watch.loop_risk)

    @property
    def stop(self) -> Verdict | None:
        return self.verdicts.get(Action.STOP)

    @property
    def tokens_saved(self) -> int:
        return self.watch.tokens - self.tokens_at_stop if self.stop else 0

    @property
    def cost_usd(self) -> float | None:
        return None if self.watch.meter.unpriced else self.watch.cost_usd

    def to_dict(self) -> dict[str, Any]:
        turns = {action: verdict.turn for action, verdict in self.verdicts.items()}
        stop = self.stop
        return {
            "id": self.watch.session,
            "stopped_at": turns.get(Action.STOP),
            "blocked_at": turns.get(Action.BLOCK),
            "nudged_at": turns.get(Action.NUDGE),
            "warned_at": turns.get(Action.WARN),
            "reason": stop.rule if stop else None,
            "evidence": msgspec.structs.asdict(stop.evidence) if stop else None,
            "turns": self.watch.turns,
            "tokens": self.watch.tokens,
            "tokens_saved": self.tokens_saved,
            "cost_usd": self.cost_usd,
        }


def replay(recordings: Iterable[Recording], engine: Engine) -> Iterator[Replayed]:
    open_sessions: dict[tuple[str | None, str], Replayed] = {}
    for recording in recordings:
        key = recording.scope, recording.id
        session = open_sessions.pop(key, None) or _begin(recording, engine)
        session.take(engine, recording.events)
        if recording.scope is None:
            yield session
            continue
        open_sessions[key] = session
        if len(open_sessions) > MAX_OPEN_SESSIONS:
            yield open_sessions.pop(next(iter(open_sessions)))
    yield from open_sessions.values()


def _begin(recording: Recording, engine: Engine) -> Replayed:
    scope, service, task_type = recording.scope or "", recording.service, recording.task_type
    watch = engine.watch(scope, recording.id, service=service, task_type=task_type)
    return Replayed(watch, recording.outcome)
