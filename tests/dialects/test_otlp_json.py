import pytest

from loopfuse_processor.otlp_json import parse_traces

TRACE_ID, SPAN_ID = "5B8EFFF798038103d269b633813fc60c", "eee19b7ec3c1b174"


def document(**span):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.filterwarnings("error::FutureWarning")
def test_ids_are_hex_and_unknown_fields_are_ignored():
    ids = {"traceId": TRACE_ID, "spanId": SPAN_ID}
    given = document(**ids, parentSpanId="", links=[ids], kind=3, endTimeUnixNano="7", novel=1)
    (span,) = parse_traces(given).resource_spans[0].scope_spans[0].spans
    assert span.trace_id == span.links[0].trace_id == bytes.fromhex(TRACE_ID)
    assert (span.span_id.hex(), span.parent_span_id) == (SPAN_ID, b"")
    assert (span.kind, span.end_time_unix_nano) == (3, 7)
    assert given["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] == SPAN_ID


def nested(depth):
    value = {"stringValue": "x"}
    for _ in range(depth):
        value = {"arrayValue": {"values": [value]}}
    return value


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "expected an object"),
        ({"resourceSpans": [3]}, "resourceSpans must hold objects"),
        ({"resourceSpans": "many"}, "resourceSpans"),
        (document(traceId="W47/95gDgQPSabYzgT/GDA=="), "traceId is not a hex string"),
        (document(spanId=12), "spanId is not a hex string"),
        (document(startTimeUnixNano="noon"), "startTimeUnixNano"),
        (document(status=4), "not OTLP/JSON"),
        (document(attributes=[{"key": "deep", "value": nested(200)}]), "not OTLP/JSON"),
    ],
)
def test_bad_documents_name_the_cause(given, cause):
    with pytest.raises(ValueError, match=cause):
        parse_traces(given)
