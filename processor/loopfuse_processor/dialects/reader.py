"""Spans as they arrive, late, twice or out of order, put back in the order in which they began."""

from collections.abc import Iterator

from msgspec import Struct
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from loopfuse_core.history import StepReader
from loopfuse_core.pricing import Pricer
from loopfuse_core.wire import SCOPE_NAME
from loopfuse_processor.dialects.activity import Enclosure, ModelCall, ToolRun
from loopfuse_processor.dialects.recent import Recent
from loopfuse_processor.dialects.sighting import Sighting, Source, sight
from loopfuse_processor.dialects.threads import ForeignEvents, Threads

HOLD_S = 6.0
"""A little over the SDK's 5 s between exports: a span's parent or twin may be in the next one."""
ORPHAN_HOLD_S = 60.0
"""How long a call waits for the one that it continues, which a Collector may be retrying."""
MAX_HELD_SPANS = 20_000
MAX_HELD_CHARS = 64 * 2**20
MAX_SEEN_SPANS = 200_000
MAX_PROCESSES = 10_000
COVERED_LIBRARIES = ("openai", "langchain")
COVERED_FOR_S = 600.0


class _Process(Struct):
    covered_until: float = float("-inf")


class _Held(Struct, frozen=True):
    seen: Sighting
    arrived: float
    chars: int


class DialectReader:
    """Not thread-safe. Call `flush` about once a second, and with no time at the end."""

    def __init__(self, reader: StepReader, pricer: Pricer | None = None) -> None:
        self._threads = Threads(reader, pricer or Pricer({}))
        self._seen: Recent[bytes, bool] = Recent(MAX_SEEN_SPANS, lambda: True)
        self._digest = reader.digest
        self._processes: Recent[int, _Process] = Recent(MAX_PROCESSES, _Process)
        self._held: list[_Held] = []
        self._held_chars = 0

    def set_pricer(self, pricer: Pricer) -> None:
        self._threads.pricer = pricer

    def read(self, resource_spans: ResourceSpans, now: float) -> Iterator[ForeignEvents]:
        """Take spans in. Events come back from here only when there is no room to hold more."""
        for seen in self._sightings(resource_spans, now):
            self._threads.note_structure(seen)
            if not isinstance(seen.activity, Enclosure):
                self._held.append(_Held(seen, now, seen.held_chars()))
                self._held_chars += self._held[-1].chars
        is_full = len(self._held) > MAX_HELD_SPANS or self._held_chars > MAX_HELD_CHARS
        return self.flush() if is_full else iter(())

    def flush(self, now: float | None = None) -> Iterator[ForeignEvents]:
        """The events of the spans that have waited long enough; with no time, of all."""
        held = sorted(self._held, key=lambda item: (item.seen.start, -item.seen.end))
        due = _due(held, now, HOLD_S)
        overdue = _due(held, now, ORPHAN_HOLD_S)
        for item in held:
            self._threads.note_place(item.seen)

        self._held = []
        found: list[ForeignEvents | None] = []
        running: dict[bytes, list[Sighting]] = {}
        for item in held:
            seen = item.seen
            if not _is_among(seen, due) or (
                not _is_among(seen, overdue) and self._threads.lacks_predecessor(seen)
            ):
                self._held.append(item)
            else:
                found += self._release(seen, running)
        found += map(self._threads.tool_runs, running.values())
        self._held_chars = sum(item.chars for item in self._held)
        return filter(None, found)

    def _release(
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

    def _sightings(self, spans: ResourceSpans, now: float) -> Iterator[Sighting]:
        for scope_spans in self._not_covered(spans, now):
            source = Source.of(spans.resource, scope_spans.scope.name)
            for span in scope_spans.spans:
                identity = span.trace_id + span.span_id
                is_valid = (len(span.trace_id), len(span.span_id)) == (16, 8)
                if is_valid and not self._seen.peek(identity) and (seen := sight(span, source)):
                    self._seen.touch(identity)
                    yield seen

    def _not_covered(self, spans: ResourceSpans, now: float) -> Iterator[ScopeSpans]:
        """Where loopfuse's own instrumentation runs, others' reports of its libraries are twins."""
        process = self._processes[self._digest(spans.resource.SerializeToString())]
        if any(scope_spans.scope.name == SCOPE_NAME for scope_spans in spans.scope_spans):
            process.covered_until = now + COVERED_FOR_S
        covered = COVERED_LIBRARIES if now < process.covered_until else ()
        for scope_spans in spans.scope_spans:
            name = scope_spans.scope.name
            if name != SCOPE_NAME and not any(library in name for library in covered):
                yield scope_spans


def _due(held: list[_Held], now: float | None, hold_s: float) -> dict[bytes, float]:
    """For each trace, the latest start of a span that has waited `hold_s`. `held` is in order."""
    return {
        item.seen.trace_id: item.seen.start
        for item in held
        if now is None or now - item.arrived >= hold_s
    }


def _is_among(seen: Sighting, due: dict[bytes, float]) -> bool:
    """A span that came late goes with those that began after it."""
    return seen.start <= due.get(seen.trace_id, -1.0)
