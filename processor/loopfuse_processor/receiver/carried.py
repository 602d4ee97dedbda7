"""The Report that one of our spans carries.

Decoding a span costs more than all that is then done to open its Report. So the Report is first cut
from the span's bytes, where protobuf's encoders put it. Its signature shows whether the cut was
right. If not, the span is decoded, which finds any Report and names any fault.
"""

import re

from loopfuse_core.keys import Keyring
from loopfuse_core.wire import REPORT, Refused, open_report
from loopfuse_processor.receiver import schema
from loopfuse_processor.sessions.judge import Arrival
from loopfuse_processor.sessions.session import span_ids

_KEY = REPORT.encode()
_leading_ids = re.compile(rb"\n\x10.{16}\x12\x08.{8}", re.DOTALL).match


def carried(span: bytes, keys: Keyring) -> Arrival | None:
    """Raises Refused or DecodeError."""
    _, key, rest = span.rpartition(_KEY)
    if not key:
        return None
    if ids := _leading_ids(span):
        try:
            # A tag and a length for the value, and again for its text. From 128 characters to
            # 16 KB, a length is two bytes of seven bits each, and the first has the eighth set.
            sealed = rest[6 : 6 - 128 + rest[4] + 128 * rest[5]]
            return open_report(sealed, keys), ids[0]
        except (Refused, IndexError):
            pass
    decoded = schema.Span.FromString(schema.bounded(span))
    if sealed := decoded.attributes[REPORT].string_value:
        return open_report(sealed, keys), span_ids(decoded.trace_id, decoded.span_id)
    return None
