"""The real Judge and Engine, fed by a network that drops, doubles and reorders."""

from copy import deepcopy
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse_core.order import PATIENCE_S
from loopfuse_core.step import Spend
from loopfuse_core.wire import Resume, Stop
from tests.processor.assembly import assemble
from tests.processor.traffic import (
    KEYS,
    Writer,
    failing_turns,
    healthy_turns,
    opening,
    own_stop,
    spend,
)

KEY = ("shop", "s")
RUN_S = 100


@dataclass
class Story:
    """Runs of one session, one after another. Run `n` happens at the time `(n + 1) * RUN_S`."""

    reports: list = field(default_factory=list)
    loops: set = field(default_factory=set)
    run_of: dict = field(default_factory=dict)
    """The session's run, by a writer and its own count."""


@st.composite
def stories(draw, writers=2):
    story = Story()
    processes = [Writer(f"127.0.0.1:{n + 1}/a", KEY[1]) for n in range(writers)]
    for run in range(draw(st.integers(1, 4))):
        writer, at = draw(st.sampled_from(processes)), (run + 1) * RUN_S
        kind = draw(st.sampled_from(["healthy", "a few failures", "loop", "stopped by the app"]))
        events = [opening(at)]
        if kind == "healthy":
            events += healthy_turns(6, at=at + 1)
        elif kind == "a few failures":  # Harmless, unless several runs are taken for one.
            events += failing_turns(5, at=at + 1)
        else:
            story.loops.add(run)
            events += failing_turns(at=at + 1) + [own_stop(at=at + 2)] * (kind != "loop")
        size, urgent = draw(st.integers(2, 12)), draw(st.booleans())
        for start in range(0, len(events), size):
            story.reports.append(writer.report(*events[start : start + size], urgent=urgent))
        story.run_of[writer.id, writer.run] = run
    return story


def disorder(data, reports):
    """Each Report comes never, once or twice, and perhaps far from its place."""
    delays = st.lists(st.sampled_from([0, 0, 0, 1.5, 4, 50]), max_size=2)
    arrivals = [(n + delay, n) for n in range(len(reports)) for delay in data.draw(delays)]
    return [reports[n] for _, n in sorted(arrivals)]


def deliver(judge, reports, now, step_s):
    for report in reports:
        now += step_s
        list(judge.tick(now))
        judge.take(((report, KEYS.current), b""), now)
    list(judge.tick(now + PATIENCE_S))


@settings(max_examples=300)
@given(stories(), st.data(), st.sampled_from([0.01, 0.9]))
def test_no_stop_falls_on_a_healthy_run_or_on_a_later_one(story, data, step_s):
    judge, sent = assemble()
    arrived = disorder(data, story.reports)
    deliver(judge, arrived, 1_000, step_s)
    for stop in (order for order in sent if isinstance(order, Stop)):
        judged_run = int(stop.verdict.at // RUN_S) - 1
        assert judged_run in story.loops
        assert story.run_of.get((stop.writer, stop.run), -1) <= judged_run
    spends = sum(isinstance(event, Spend) for report in set(arrived) for event in report.events)
    assert sum(session.watch.tokens for session in judge.table.live.values()) == 110 * spends


@given(stories(), st.data())
def test_no_late_report_undoes_a_resume(story, data):
    judge, sent = assemble()
    arrived = disorder(data, story.reports)
    cut = data.draw(st.integers(0, len(arrived)))
    deliver(judge, arrived[:cut], 1_000, 0.01)
    judge.stop(KEY, 1_010)
    judge.resume(judge.stops.active(KEY), 1_011)
    resumed = judge.stops.holds[KEY].generation
    deliver(judge, arrived[cut:], 1_012, 0.01)
    assert judge.stops.active(KEY) is None
    assert all(order.generation < resumed for order in sent if isinstance(order, Stop))


@given(st.data())
def test_doubles_and_brief_disorder_change_no_verdict(data):
    def verdicts(reports):
        judge, sent = assemble()
        deliver(judge, reports, 1_000, 0.001)
        return [order.verdict for order in sent]

    writer, events = Writer("127.0.0.1:1/a", KEY[1]), [opening(1), *failing_turns(at=2)]
    reports = [writer.report(*events[start : start + 3]) for start in range(0, len(events), 3)]
    in_order = verdicts(reports)
    assert len(in_order) == 1
    assert verdicts(data.draw(st.permutations(reports * 2))) == in_order


@pytest.mark.parametrize("was_resumed", [False, True])
def test_a_replicas_later_stop_for_a_loop_replaces_an_operators_only_after_a_resume(was_resumed):
    (here, sent), (replica, _), writer = assemble(), assemble(), Writer("127.0.0.1:1/a", KEY[1])
    deliver(here, [writer.report()], 1, 0)
    here.stop(KEY, 10)
    if was_resumed:
        replica.adopt(deepcopy(here.stops.holds[KEY]))
        replica.resume(replica.stops.active(KEY), 11)
    replica.stops.generations.saw(here.stops.holds[KEY].generation)
    deliver(replica, [writer.report(*failing_turns(at=12))], 12, 0)
    here.adopt(replica.stops.active(KEY))
    assert here.stops.active(KEY).by_operator is not was_resumed
    assert any(isinstance(order, Resume) for order in sent) is was_resumed


def test_a_new_run_at_another_worker_is_stopped_by_the_daily_cap():
    (judge, sent), workers = assemble(), [Writer(f"127.0.0.1:{n}/a", KEY[1]) for n in range(1, 7)]
    for run, worker in enumerate(workers[:5]):
        deliver(judge, [worker.report(opening(run), spend(45, at=run + 0.5))], run + 0.5, 0)
    deliver(judge, [workers[5].report(opening(10))], 10, 0)
    stops = [order for order in sent if isinstance(order, Stop)]
    assert (
        "in 24 hours"
        in next(s for s in stops if s.writer == workers[5].id).verdict.evidence.summary
    )
