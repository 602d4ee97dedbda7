"""The index of writers holds those of live sessions, and no others."""

from loopfuse_core.wire import Stop
from loopfuse_processor.sessions.session import MAX_WRITERS
from tests.processor.assembly import assemble
from tests.processor.traffic import KEYS, Writer, failing_turns, spend

NOW = 1_800_000_000.0


def take(judge, writer, *events):
    judge.take(((writer.report(*events, urgent=True), KEYS.current), b""), NOW)


def test_a_session_that_was_let_go_is_judged_again_when_it_returns():
    (judge, sent), writer = assemble(), Writer("127.0.0.1:1/a")
    take(judge, writer, spend(at=NOW))
    judge.tick(NOW + 2e9)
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
