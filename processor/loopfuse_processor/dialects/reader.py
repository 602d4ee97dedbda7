"""Spans as they arrive, late, twice or out of order, read in the order in which they began."""

from collections.abc import Iterator

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from loopfuse_core.history import StepReader
from loopfuse_core.pricing import Pricer
from loopfuse_core.wire import SCOPE_NAME
from loopfuse_processor.dialects.activity import Enclosure, ModelCall, ToolRun
from loopfuse_processor.dialects.holding import Due, Holding
from loopfuse_processor.dialects.recent import Recent
from loopfuse_processor.dialects.sighting import Sighting, Source, sight
from loopfuse_processor.dialects.threads import ForeignEvents, Threads

MAX_SEEN_SPANS = 200_000


class DialectReader:
    """Not thread-safe. Call `flush` about once a second, and with no time at the end."""

    def __init__(self, reader: StepReader, pricer: Pricer | None = None) -> None:
        self._threads = Threads(reader, pricer or Pricer({}))
        self._seen: Recent[bytes, bool] = Recent(MAX_SEEN_SPANS, lambda: True)
        self._holding = Holding()

    def set_pricer(self, pricer: Pricer) -> None:
        self._threads.pricer = pricer

    def read(self, resource_spans: ResourceSpans, now: float) -> Iterator[ForeignEvents]:
        """Take spans in. Events come back from here only when there is no room to hold more."""
        for seen in self._sightings(resource_spans):
            self._threads.note_structure(seen)
            if not isinstance(seen.activity, Enclosure):
                self._holding.add(seen, now)
        return self._release(self._holding.overflow())

    def flush(self, now: float | None = None) -> Iterator[ForeignEvents]:
        """The events of the spans that have waited long enough; with no time, of all."""
        return self._release(self._holding.beyond(0) if now is None else self._holding.due_at(now))

    def _release(self, due: list[Due]) -> Iterator[ForeignEvents]:
        for seen in self._holding.beside(due):
            self._threads.note_place(seen)
        found: list[ForeignEvents | None] = []
        running: dict[bytes, list[Sighting]] = {}
        for each in due:
            if not (each.may_wait and self._threads.lacks_predecessor(each.seen)):
                self._holding.remove(each)
                found += self._events(each.seen, running)
        found += map(self._threads.tool_runs, running.values())
        return filter(None, found)

    def _events(
        self, seen: Sighting, running: dict[bytes, list[Sighting]]
    ) -> Iterator[ForeignEvents | None]:
        """Tools gather in `running` until their agent does something after they have ended."""
        place = self._threads.place_id(seen)
        if place in running and seen.start >= running[place][0].end:
            yield self._threads.tool_runs(running.pop(place))
        if isinstance(seen.activity, ToolRun):
            running.setdefault(place, []).append(seen)
        elif isinstance(seen.activity, ModelCall):
            yield self._threads.model_call(seen, seen.activity)

    def _sightings(self, spans: ResourceSpans) -> Iterator[Sighting]:
        for scope_spans in spans.scope_spans:
            if scope_spans.scope.name == SCOPE_NAME:
                continue
            source = Source.of(spans.resource, scope_spans.scope.name)
            for span in scope_spans.spans:
                identity = span.trace_id + span.span_id
                is_valid = (len(span.trace_id), len(span.span_id)) == (16, 8)
                if is_valid and not self._seen.peek(identity) and (seen := sight(span, source)):
                    self._seen.touch(identity)
                    yield seen
