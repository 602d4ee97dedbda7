"""A Report that is cut from a span's bytes is the one that decoding the span would give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse_core import wire
from loopfuse_processor.receiver import schema
from loopfuse_processor.receiver.carried import carried
from loopfuse_processor.sessions import span_ids
from tests.processor.traffic import KEYS, Writer, carrying, healthy_turns, span

LOOKALIKES = st.sampled_from([wire.REPORT + ".x", "x." + wire.REPORT, "a", "\n\x10"])
OTHERS = st.dictionaries(LOOKALIKES, st.just(wire.REPORT) | st.text(max_size=200) | st.floats())


def read(sent):
    (report, _), ids = carried(sent.SerializeToString(), KEYS)
    return report, *span_ids.unpack(ids)


@given(
    turns=st.sampled_from([0, 1, 20, 150]),
    before=OTHERS,
    after=OTHERS,
    name=st.sampled_from(["chat", wire.REPORT]),
)
def test_it_is_found_at_any_length_and_among_lookalikes(turns, before, after, name):
    report = Writer().report(*healthy_turns(turns))
    sent = span({**before, wire.REPORT: wire.seal_report(report, KEYS.current), **after}, name)
    assert read(sent) == (report, sent.trace_id, sent.span_id)


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_a_span_with_odd_ids_loses_only_its_link(trace_id, span_id):
    sent = carrying(report := Writer().report(*healthy_turns(1)))
    sent.trace_id, sent.span_id = trace_id, span_id
    found, trace, own = read(sent)
    assert found == report
    assert trace in (b"", trace_id[:16])
    assert own in (b"", span_id[:8])


@given(OTHERS)
def test_a_lookalike_alone_is_no_report(attributes):
    assert carried(span(attributes, wire.REPORT).SerializeToString(), KEYS) is None


def test_an_ordinary_span_is_not_decoded(monkeypatch):
    monkeypatch.delattr(schema, "Span")
    sent = carrying(report := Writer().report(*healthy_turns(1)))
    assert read(sent) == (report, sent.trace_id, sent.span_id)


def test_a_report_cut_short_is_refused_for_its_signature():
    sealed = wire.seal_report(Writer().report(*healthy_turns(2)), KEYS.current)
    with pytest.raises(wire.Refused, match="bad_signature"):
        carried(span({wire.REPORT: sealed[:256]}).SerializeToString(), KEYS)
