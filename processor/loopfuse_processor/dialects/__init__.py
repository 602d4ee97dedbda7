"""Other instrumentations' spans, turned into the events that the Engine judges."""

from loopfuse_processor.dialects.reader import DialectReader
from loopfuse_processor.dialects.sighting import MARKERS
from loopfuse_processor.dialects.threads import ForeignEvents

__all__ = ["MARKERS", "DialectReader", "ForeignEvents"]
