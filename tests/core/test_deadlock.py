import pytest

from loopfuse_core.engine import Engine
from loopfuse_core.policy import Policy
from loopfuse_core.step import Wait
from tests.core.runs import START, Session, fresh, spend


@pytest.fixture
def engine():
    return Engine(Policy())


def sessions(engine, names):
    return [Session(engine=engine, name=name) for name in names]


def wait(target, *, id=1, agent="", **more):
    return Wait(START, id, agent, target, **more)


def overdue(engine, after_s):
    return [(watch.session, verdict.wait_id) for watch, verdict in engine.tick(START + after_s)]


def test_the_wait_that_closes_a_ring_of_sessions_is_released(engine):
    a, b, c = sessions(engine, "abc")
    assert a.observe(wait("b")) is b.observe(wait("c")) is None
    stop = c.observe(wait("a", id=7))
    assert (stop.action, stop.rule, stop.wait_id) == ("stop", "deadlock", 7)
    assert str(stop.evidence) == "Each waits for the next: c -> a -> b -> c."


def test_a_ring_of_agents_in_one_session():
    session = Session()
    assert session.observe(wait("critic", agent="author")) is None
    assert session.observe(wait("author", id=2, agent="critic")).wait_id == 2


def test_shared_targets_and_other_scopes_make_no_ring(engine):
    a, b, c = sessions(engine, "abc")
    waits = [(a, "b"), (a, "c"), (b, "d"), (c, "d")]
    assert not any(each.observe(wait(target, id=n)) for n, (each, target) in enumerate(waits))
    assert engine.observe(engine.watch("elsewhere", "d"), wait("a")) is None


@pytest.mark.parametrize("end", ["ended", "evicted"])
def test_a_wait_that_is_over_is_no_edge(engine, end):
    a, b = sessions(engine, "ab")
    a.observe(wait("b"))
    if end == "ended":
        a.observe(wait("b", ended=True))
    else:
        engine.forget(a.watch)
    assert b.observe(wait("a")) is None


def test_a_wait_on_silence_ends_at_its_limit_once(engine):
    a, b = sessions(engine, "ab")
    a.observe(wait("x"))
    b.observe(wait("x", id=2, limit_s=5))
    ticks = [overdue(engine, after_s) for after_s in (0, 4, 5, 599, 600, 601)]
    assert ticks == [[], [], [("b", 2)], [], [("a", 1)], []]


def test_the_writers_clock_does_not_shorten_a_wait(engine):
    Session(engine=engine).observe(Wait(START - 60, 1, "", "x", limit_s=30))
    assert overdue(engine, 0) == overdue(engine, 29) == []


def test_life_at_the_end_of_a_chain_spares_all_of_it(engine):
    a, b, c = sessions(engine, "abc")
    a.observe(wait("b"))
    b.observe(wait("c"))
    for after_s in range(0, 5000, 400):
        c.observe(spend())
        assert overdue(engine, after_s) == []
    assert overdue(engine, 6000) == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(("active", "spared"), [("worker", True), ("", True), ("other", False)])
def test_which_steps_show_an_agent_alive(engine, active, spared):
    session = Session(engine=engine)
    session.observe(wait("worker", agent="boss"))
    overdue(engine, 0)
    session.play(fresh(1, agent=active))
    assert (overdue(engine, 600) == []) is spared
