"""Which sessions and writers the processor keeps."""

import pytest

from loopfuse_core.order import PATIENCE_S
from loopfuse_core.wire import Stop
from loopfuse_processor.sessions.session import MAX_WRITERS
from tests.processor.assembly import assemble
from tests.processor.traffic import KEYS, Writer, failing_turns, spend, step

NOW = 1_800_000_000.0


def take(judge, writer, *events, now=NOW):
    judge.take(((writer.report(*events, urgent=True), KEYS.current), b""), now)


def test_a_session_that_was_let_go_is_judged_again_when_it_returns():
    (judge, sent), writer = assemble(), Writer("127.0.0.1:1/a")
    take(judge, writer, spend(at=NOW))
    list(judge.tick(NOW + 2e9))
    assert not judge.table.writers

    take(judge, writer, *failing_turns(at=NOW))
    assert list(judge.table.live) == [(writer.scope, writer.session)]
    assert [type(order) for order in sent] == [Stop]


def test_writers_past_the_limit_leave_the_index_and_their_spend_stays():
    judge, _ = assemble()
    for _ in range(MAX_WRITERS + 5):
        take(judge, Writer(session="shared"), spend(1, at=NOW))
    assert len(judge.table.writers) == MAX_WRITERS
    assert judge.table.live["shop", "shared"].watch.cost_usd == MAX_WRITERS + 5


def test_a_writer_that_gains_a_kill_switch_keeps_its_evidence():
    (judge, sent), writer = assemble(), Writer()
    take(judge, writer, *failing_turns(5, at=NOW))
    writer.endpoint = "127.0.0.1:1/a"
    take(judge, writer, *failing_turns(5, at=NOW))
    assert len(judge.table.writers) == 1
    assert [type(order) for order in sent] == [Stop]


def test_a_flood_pushes_out_silent_sessions_and_none_that_is_at_work():
    (judge, _), busy, silent = assemble(), Writer(), Writer()
    for writer in (busy, silent):
        take(judge, writer, spend(at=NOW))
    for second in range(1, 31):
        take(judge, busy, spend(at=NOW), now=NOW + second)
        for _ in range(100):
            take(judge, Writer(), now=NOW + second)
    assert judge.table.live["shop", busy.session].watch.turns == 31
    assert ("shop", silent.session) not in judge.table.live


def test_a_session_at_work_does_not_keep_idle_ones_from_being_let_go():
    (judge, _), busy = assemble(), Writer()
    take(judge, busy)
    take(judge, Writer())
    take(judge, busy, now=NOW + 0.9e9)
    list(judge.tick(NOW + 1.1e9))
    assert list(judge.table.live) == [("shop", busy.session)]


@pytest.mark.parametrize("turns_alone", [1, 8, 32, 100])
def test_steps_from_before_a_second_writer_joined_are_not_counted_again(turns_alone):
    judge, _ = assemble()
    steps = [
        step("read", {"page": n}, f"row {n}", at=NOW, id=n + 1) for n in range(turns_alone + 1)
    ]
    take(judge, Writer(session="shared"), *steps[:-1])
    take(judge, Writer(session="shared"), *steps[-33:])
    assert judge.table.live["shop", "shared"].watch.steps == turns_alone + 1


def test_a_kill_need_not_wait_for_all_the_writers_that_lost_a_batch():
    judge, sent = assemble()
    for writer in [Writer() for _ in range(10)]:
        writer.report(spend(at=NOW))
        judge.take(((writer.report(spend(at=NOW)), KEYS.current), b""), NOW)
    giving_up = judge.tick(NOW + PATIENCE_S)
    next(giving_up)
    lost = list(judge.table.live.values())

    take(judge, Writer("127.0.0.1:1/a"), *failing_turns(at=NOW))
    assert (len(sent), sum(session.watch.turns for session in lost)) == (1, 1)
    list(giving_up)
    assert sum(session.watch.turns for session in lost) == 10
