from hypothesis import given
from hypothesis import strategies as st

from loopfuse_core.order import MAX_HELD_EVENTS, PATIENCE_S, Sequencer
from loopfuse_core.step import Gap, Opening
from tests.processor.traffic import Writer, healthy_turns, opening, spend


def test_a_missing_report_is_waited_for_and_then_skipped():
    writer, sequencer = Writer(), Sequencer()
    lost, event = writer.report(spend(at=1)), spend(at=2)
    assert not sequencer.accept(writer.report(event), now=10)
    assert not sequencer.expire(10 + PATIENCE_S - 0.01)
    assert sequencer.expire(10 + PATIENCE_S) == [Gap(2), event]
    assert sequencer.waiting_since is None
    assert sequencer.accept(lost, now=20) == list(lost.events)
    assert not sequencer.accept(lost, now=21)


def test_nothing_below_the_floor_is_waited_for_and_a_late_step_is_dropped():
    writer, sequencer = Writer(), Sequencer()
    cost, step = healthy_turns(1)
    late, event = writer.report(cost, step), spend(at=2)
    assert sequencer.accept(writer.report(event, urgent=True), now=0) == [Gap(2), event]
    assert sequencer.accept(late, now=0) == [cost]


def test_a_lost_opening_is_inferred_once():
    writer, sequencer = Writer(), Sequencer()
    lost, event = writer.report(opening(1)), spend(at=2)
    released = sequencer.accept(writer.report(event, urgent=True), now=0)
    assert released == [Gap(2), Opening(2, sure=True), event]
    assert not sequencer.accept(lost, now=0)


def test_too_much_held_is_released():
    writer, sequencer = Writer(), Sequencer()
    writer.report(spend())
    assert not sequencer.accept(writer.report(*[spend()] * MAX_HELD_EVENTS), now=0)
    assert len(sequencer.accept(writer.report(spend()), now=0)) == MAX_HELD_EVENTS + 2


@given(st.data())
def test_doubled_and_shuffled_reports_give_each_event_once_and_in_order(data):
    events, reports = [spend(at=n + 1) for n in range(12)], []
    for _ in range(2):  # The same events, cut two ways.
        writer = Writer()
        while writer.seq < len(events):
            reports.append(writer.report(*events[writer.seq :][: data.draw(st.integers(1, 4))]))
    sequencer = Sequencer()
    shuffled = data.draw(st.permutations(reports))
    assert [event for report in shuffled for event in sequencer.accept(report, now=0)] == events


@given(st.lists(st.tuples(st.integers(0, 11), st.booleans()), max_size=30), st.booleans())
def test_each_spend_that_arrives_counts_once_however_late(arrivals, urgent):
    writer, sequencer, counted = Writer(), Sequencer(), []
    reports = [writer.report(spend(at=n + 1), urgent=urgent) for n in range(12)]
    now = 0
    for index, after_a_pause in arrivals:
        now += PATIENCE_S * after_a_pause
        counted += [*sequencer.expire(now), *sequencer.accept(reports[index], now)]
    counted += sequencer.expire(now + PATIENCE_S)
    times = sorted(event.at for event in counted if not isinstance(event, Gap))
    assert times == sorted({index + 1 for index, _ in arrivals})
