import json
import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.keys import Key
from loopfuse_core.policy import Policy
from loopfuse_core.step import Opening, Spend, Step
from loopfuse_core.verdict import Action
from loopfuse_processor.dialects import MARKERS, DialectReader, holding
from tests.dialects import spans
from tests.dialects.spans import Trace, batch, calls, failing, paging, run

DIALECTS = [
    spans.genai,
    spans.genai_structured,
    spans.genai_inputs_only,
    spans.genai_results_only,
    spans.genai_window,
    spans.openinference,
    spans.openinference_overflowing,
    spans.traceloop,
    spans.traceloop_flat,
]
TOOL_DIALECTS = [spans.genai_tool, spans.traceloop_tool, spans.openinference_tool]


def new_reader():
    return DialectReader(StepReader(Key.derive("dialects")))


def sessions(*batches, seconds_apart=0):
    """Each session's events, with the batches arriving one after another."""
    dialects, found = new_reader(), []
    for number, resource_spans in enumerate(batches):
        found += dialects.read(resource_spans, number * seconds_apart)
        found += dialects.flush(number * seconds_apart)
    found += dialects.flush()
    events = defaultdict(list)
    for item in found:
        events[item.session] += item.events
    return dict(events)


def stops(events_by_session):
    engine, found = Engine(Policy()), []
    for session, events in events_by_session.items():
        watch = engine.watch("shop", session)
        verdicts = filter(None, (engine.observe(watch, event) for event in events))
        found += [(session, v.rule, v.turn) for v in verdicts if v.action is Action.STOP]
    return found


def of_kind(kind, events_by_session):
    return [e for events in events_by_session.values() for e in events if isinstance(e, kind)]


def text(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("conversation", [None, "chat-1"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_loop_is_stopped_once_and_paging_is_not(dialect, conversation):
    loop = sessions(batch(run(dialect, failing, conversation)))
    assert len(loop) == len(stops(loop)) == 1
    assert conversation in (None, *loop)
    healthy = sessions(batch(run(dialect, paging, conversation, turns=30)))
    assert len(healthy) == 1
    assert len(of_kind(Step, healthy)) == 29
    assert stops(healthy) == []


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_span_that_is_read_has_a_marker(dialect):
    for span in run(dialect, failing, turns=2):
        assert any(marker in span.SerializeToString() for marker in MARKERS)


def test_calls_are_linked_with_no_root_span():
    own_traces = [
        Trace(clock=turn).span(spans.genai(*call)) for turn, call in enumerate(calls(failing))
    ]
    assert len(stops(sessions(batch(own_traces)))) == 1


def test_messages_may_be_on_the_details_event():
    trace, recorded = Trace(), []
    for call in calls(failing):
        span = trace.span(spans.no_content(*call))
        name = "gen_ai.client.inference.operation.details"
        span.events.add(name=name, attributes=spans.pairs(spans.genai(*call)))
        recorded.append(span)
    assert len(stops(sessions(batch(recorded)))) == 1


def test_cost_is_worked_out_from_tokens():
    attributes = spans.genai([text("user", "Hi")], text("assistant", "Hello")) | {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 400,
        "gen_ai.usage.output_tokens": "100",
    }
    unlisted = attributes | {"gen_ai.request.model": "home-made"}
    trace = Trace()
    known, unknown = of_kind(Spend, sessions(batch([trace.span(attributes), trace.span(unlisted)])))
    # gpt-4o-mini: $0.15 a million in, $0.075 cached, $0.60 out.
    assert known.cost_usd == pytest.approx((600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)
    assert (unknown.input_tokens, unknown.cost_usd) == (1000, None)


@pytest.mark.parametrize("seed", range(8))
def test_duplicate_and_out_of_order_spans_change_nothing(seed):
    recorded = run(spans.genai, failing) + run(spans.openinference, paging, "chat-2")
    disturbed = recorded + recorded[::3]
    random.Random(seed).shuffle(disturbed)
    late = sessions(*(batch([span]) for span in disturbed), seconds_apart=1.5)
    assert late == sessions(batch(recorded))


def test_a_late_call_is_waited_for_across_traces():
    first, *rest = (
        Trace(clock=turn).span(spans.genai(*call)) for turn, call in enumerate(calls(failing))
    )
    arrivals = [*([span] for span in rest), *[[]] * 15, [first], *[[]] * 90]
    assert sessions(*map(batch, arrivals), seconds_apart=1) == sessions(batch([first, *rest]))


def test_a_call_whose_predecessor_is_lost_goes_on_after_a_while():
    dialects = new_reader()
    assert list(dialects.read(batch(run(spans.genai, failing)[1:]), 0)) == []
    assert list(dialects.flush(holding.ORPHAN_HOLD_S - holding.HOLD_S)) == []
    assert len(list(dialects.flush(holding.ORPHAN_HOLD_S))) == 13


@pytest.mark.parametrize("inner", [spans.genai, spans.openinference, spans.no_content])
@pytest.mark.parametrize("shares_trace", [True, False])
def test_a_call_seen_by_two_instrumentations_counts_once(inner, shares_trace):
    trace, outer_spans, inner_spans = Trace(), [], []
    for call in calls(failing):
        inside = Trace(id=trace.id if shares_trace else spans.new_id(16), clock=trace.clock + 0.01)
        outer_spans.append(trace.span(spans.openinference(*call, "chat-3")))
        inner_spans.append(inside.span(inner(*call), took=0.18))
    both = sessions(batch(inner_spans, "client"), batch(outer_spans, "framework"))
    assert both == sessions(batch(outer_spans, "framework"))


def test_our_own_spans_are_not_read_as_a_dialect():
    assert sessions(batch(run(spans.genai, failing), "loopfuse")) == {}


@pytest.mark.parametrize("dialect", [spans.genai, spans.no_content])
@pytest.mark.parametrize("examples", [[], [text("user", "Great!"), text("assistant", "positive")]])
def test_a_batch_under_one_trace_is_not_one_agent(dialect, examples):
    trace, reply = Trace(), text("assistant", "positive")
    recorded = [
        trace.span(dialect([*examples, text("user", f"Review {n % 3}")], reply)) for n in range(600)
    ]
    found = sessions(batch(recorded))
    assert len(found) == len(of_kind(Spend, found)) == 600
    assert stops(found) == []


def test_short_runs_that_read_alike_are_not_joined():
    trace, recorded = Trace(), []
    for _ in range(30):
        history = [text("user", "Find it.")]
        for _ in range(3):
            reply = text("assistant", "Action: search[it]")
            recorded.append(trace.span(spans.genai(history, reply)))
            history = [*history, reply, text("user", "Observation: nothing found")]
    found = sessions(batch(recorded))
    assert (len(found), stops(found)) == (30, [])


@pytest.mark.parametrize("has_root", [True, False])
def test_a_plain_text_loop_is_stopped_once(has_root):
    trace, history, recorded = Trace(), [text("user", "Find it.")], []
    for turn in range(40):
        reply = text("assistant", "Thought: I should search.\nAction: search[the missing parcel]")
        recorded.append(
            (trace if has_root else Trace(clock=turn)).span(spans.genai(history, reply))
        )
        history = [*history, reply, text("user", "Observation: no page has that title")]
    assert len(stops(sessions(batch(recorded)))) == 1


def test_a_person_speaking_in_a_new_trace_opens_a_run():
    trace, (*_, (history, _)) = Trace(), calls(paging, 3)
    *first_run, _ = run(spans.genai, paging, "chat-4", trace, turns=3)
    answer = text("assistant", "Here they are.")
    first_run.append(trace.span(spans.genai(history, answer, "chat-4")))
    history = [*history, answer, text("user", "Thanks. And my refund?")]
    second_run = Trace(clock=60).span(spans.genai(history, text("assistant", "Sent."), "chat-4"))
    (opening,) = of_kind(Opening, sessions(batch([*first_run, second_run])))
    assert opening.sure


@pytest.mark.parametrize("with_model_spans", [True, False])
@pytest.mark.parametrize("tool_span", TOOL_DIALECTS)
@pytest.mark.parametrize(("behaviour", "expected"), [(failing, 1), (paging, 0)])
def test_tool_spans_stand_in_for_messages(tool_span, with_model_spans, behaviour, expected):
    trace, recorded = Trace(), []
    for turn, call in enumerate(calls(behaviour)):
        recorded += [trace.span(spans.no_content(*call))] if with_model_spans else []
        recorded += tool_span(trace, *behaviour(turn))
    found = sessions(batch(recorded))
    assert len(found) == 1
    assert len(of_kind(Step, found)) == len(of_kind(Spend, found)) == 14
    assert len(stops(found)) == expected


@pytest.mark.parametrize("operation", ["chat", "a_frameworks_own_turn"])
def test_tools_may_each_be_under_a_span_for_their_turn(operation):
    trace, recorded = Trace(), []
    for turn in range(14):
        recorded.append(around := trace.span({"gen_ai.operation.name": operation}))
        recorded += spans.genai_tool(trace, *failing(turn), parent=around.span_id)
    assert len(stops(sessions(batch(recorded)))) == 1


def test_tools_with_no_parent_are_joined_by_their_conversation():
    recorded = [spans.genai_tool(Trace(clock=turn), *failing(turn))[0] for turn in range(14)]
    for span in recorded:
        span.parent_span_id = b""
        span.attributes.extend(spans.pairs({"gen_ai.conversation.id": "chat-6"}))
    assert [session for session, *_ in stops(sessions(batch(recorded)))] == ["chat-6"]


def test_tool_spans_are_not_counted_beside_messages():
    trace, recorded = Trace(), []
    for turn, call in enumerate(calls(paging)):
        recorded += [trace.span(spans.genai(*call)), *spans.genai_tool(trace, *paging(turn))]
    assert len(of_kind(Step, sessions(batch(recorded)))) == 13


def test_tools_of_separate_agents_or_side_by_side_are_no_loop():
    trace = Trace()
    separate = [spans.genai_tool(trace, *failing(0), parent=spans.new_id(8))[0] for _ in range(40)]
    side_by_side = [
        spans.genai_tool(Trace(trace.id, trace.root), *failing(0))[0] for _ in range(40)
    ]
    assert stops(sessions(batch(separate + side_by_side))) == []


def test_what_was_not_recorded_is_no_evidence():
    trace = Trace()
    bare = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "send"}
    hidden = {"openinference.span.kind": "TOOL", "tool.name": "send"}
    hidden |= dict.fromkeys(("input.value", "output.value"), "__REDACTED__")
    recorded = [trace.span(attributes) for attributes in [bare, hidden] * 30]
    assert sessions(batch(recorded)) == {}


def test_what_is_held_is_bounded(monkeypatch):
    monkeypatch.setattr(holding, "MAX_SPANS", 10)
    assert len(list(new_reader().read(batch(run(spans.genai, paging)), 0))) == 14 - 9
    monkeypatch.setattr(holding, "MAX_CHARS", 1000)
    large = Trace().span(spans.genai([text("user", "x" * 1001)], text("assistant", "Long.")))
    assert len(list(new_reader().read(batch([large]), 0))) == 1


WORDS = st.sampled_from(
    [
        "role",
        "parts",
        "type",
        "content",
        "id",
        "name",
        "arguments",
        "response",
        "assistant",
        "tool",
        "user",
        "text",
        "tool_call",
        "tool_call_response",
        "blob",
        "inputs",
        "output",
        "kwargs",
        "data",
        "lc_agent_name",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
BROKEN = (
    VALUES
    | VALUES.map(json.dumps)
    | st.sampled_from(
        [
            b"\xff",
            "[" * 100_000 + "]" * 100_000,
            '[{"role": 1e999}]',
            '[{"role": "\\ud800"}]',
            "9" * 5000,
        ]
    )
)


@settings(max_examples=300)
@given(st.data())
def test_broken_attributes_never_raise(data):
    trace = Trace()
    recorded = run(data.draw(st.sampled_from(DIALECTS)), failing, "chat-5", trace, turns=3)
    recorded += data.draw(st.sampled_from(TOOL_DIALECTS))(Trace(), *failing(0))
    for _ in range(4):
        span = recorded[data.draw(st.integers(0, len(recorded) - 1))]
        attribute = span.attributes[data.draw(st.integers(0, len(span.attributes) - 1))]
        attribute.value.CopyFrom(spans.any_value(data.draw(BROKEN)))
    found = sessions(batch(recorded + run(spans.genai, paging, "sound", turns=2)))
    assert len(found["sound"]) == 3
    assert stops(found) == []
