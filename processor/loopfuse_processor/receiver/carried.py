"""The Report that one of our spans carries.

Decoding a span costs more than all that is then done to open its Report. So the Report is first cut
from the span's bytes, where protobuf's encoders put it. Its signature shows whether the cut was
right. If not, the span is decoded, which finds any Report and names any fault.
"""

from loopfuse_core.keys import Keyring
from loopfuse_core.wire import REPORT, Refused, open_report
from loopfuse_processor.receiver import schema
from loopfuse_processor.sessions.judge import Arrival
from loopfuse_processor.sessions.span_ids import HEAD

_KEY = REPORT.encode()


def carried(span: bytes, keys: Keyring) -> Arrival | None:
    """Raises Refused or DecodeError."""
    _, key, rest = span.rpartition(_KEY)
    if not key:
        return None
    try:
        # A tag and a length for the value, and again for its text. From 128 characters to 16 KB,
        # a length is two bytes of seven bits each, and the first has the eighth set.
        return open_report(rest[6 : 6 - 128 + rest[4] + 128 * rest[5]], keys), span[HEAD]
    except Refused, IndexError:
        sealed = schema.Span.FromString(schema.bounded(span)).attributes[REPORT].string_value
    return (open_report(sealed, keys), span[HEAD]) if sealed else None
