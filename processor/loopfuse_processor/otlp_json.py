"""OTLP/JSON, which differs from protobuf's own JSON in one way: its ids are hex, not base64."""

import base64
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

# Protobuf's parser takes either spelling of a field's name, so each must be converted.
_CONTAINERS = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans", "links")
_IDS = ("traceId", "trace_id", "spanId", "span_id", "parentSpanId", "parent_span_id")


def parse_traces(document: dict[str, Any]) -> ExportTraceServiceRequest:
    """Raises ValueError with the cause. Unknown fields are ignored, as the protocol asks."""
    if not isinstance(document, dict):
        raise ValueError("not OTLP/JSON traces: expected an object")
    try:
        return json_format.ParseDict(
            _with_base64_ids(document), ExportTraceServiceRequest(), ignore_unknown_fields=True
        )
    # Protobuf raises SystemError for a field's name that is not valid Unicode.
    except (json_format.ParseError, TypeError, OverflowError, RecursionError, SystemError) as error:
        # The parser quotes the value at fault, which may be very long.
        raise ValueError(f"not OTLP/JSON traces: {str(error)[:300]}") from None


def _with_base64_ids(node: dict[str, Any]) -> dict[str, Any]:
    copy = dict(node)
    for name, value in node.items():
        if name in _IDS and value is not None:
            copy[name] = _base64_id(name, value)
        elif name in _CONTAINERS and isinstance(value, list):
            if not all(isinstance(item, dict) for item in value):
                raise ValueError(f"not OTLP/JSON traces: {name} must hold objects")
            copy[name] = [_with_base64_ids(item) for item in value]
    return copy


def _base64_id(name: str, value: Any) -> str:
    try:
        return base64.urlsafe_b64encode(bytes.fromhex(value)).decode()
    except ValueError, TypeError:
        raise ValueError(f"not OTLP/JSON traces: {name} is not a hex string") from None
