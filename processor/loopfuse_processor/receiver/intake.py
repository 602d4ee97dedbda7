"""One export request, whichever way it came: admitted or refused, then read span by span.

Large requests take turns, and give the event loop back every few spans. A small one, such as an
app's urgent Report, never queues behind them, and neither does the Stop that it leads to.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from loopfuse_core.keys import Keyring
from loopfuse_core.wire import SCOPE_NAME, Refused
from loopfuse_processor.dialects import MARKERS
from loopfuse_processor.receiver import schema
from loopfuse_processor.receiver.carried import carried
from loopfuse_processor.receiver.census import MAX_PARTS, has_too_many_parts
from loopfuse_processor.sessions.foreign import Onlooker
from loopfuse_processor.sessions.judge import Judge
from loopfuse_processor.settings import bears
from loopfuse_processor.slicer import Slicer
from loopfuse_processor.telemetry.metrics import Metrics

MAX_RESOURCE_BYTES = 64 * 2**10
MAX_SIGNING_INSTANCES = 50_000
SMALL_REQUEST_BYTES = 16 * 2**10
RETRY_AFTER_S = 1
_OWN_A_STEP = 64
_OTHERS_A_STEP = 128
_FOREIGN_A_STEP = 8
_WARN_INTERVAL_S = 60
_INSTANCE_KEYS = ("service.namespace", "service.name", "service.instance.id")
_ADVICE = {
    "unknown_key": "signed with another key: give the app and the processor one LOOPFUSE_SECRET",
    "bad_signature": "altered on the way, perhaps cut short by a limit on attribute length",
    "malformed": "not readable",
    "too_large": "over 4 MiB, or with a resource over 64 KiB or a name over 1,024 characters",
    "fault": "met a fault in the processor: see its log",
}

log = logging.getLogger(__name__)


class TurnedAway(Exception):
    """A whole request is refused. `reason` is a label of `loopfuse.exports.refused`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Intake:
    def __init__(
        self,
        judge: Judge,
        onlooker: Onlooker,
        keys: Keyring,
        metrics: Metrics,
        slicer: Slicer,
        *,
        token: str,
        max_backlog_bytes: int,
    ) -> None:
        self._judge = judge
        self._onlooker = onlooker
        self._keys = keys
        self._metrics = metrics
        self._slicer = slicer
        self._token = token
        self._max_backlog_bytes = max_backlog_bytes
        self._backlog_bytes = 0
        self._turn = asyncio.Lock()
        self._signers: dict[int, None] = {}
        self._warned_at: dict[str, float] = {}
        metrics.gauge("backlog", "By", "Requests waiting to be read.", lambda: self._backlog_bytes)

    def refusal(self, reason: str, message: str) -> TurnedAway:
        self._metrics.exports_refused[reason] += 1
        if self._may_warn(reason):
            log.warning("refused an export: %r", message)
        return TurnedAway(reason, message)

    def authenticate(self, authorization: str) -> None:
        if self._token and not bears(authorization, self._token):
            raise self.refusal("unauthenticated", "send Authorization: Bearer and the token")

    async def export(self, data: bytes) -> ExportTraceServiceResponse:
        self._slicer.arrivals += 1
        if len(data) <= SMALL_REQUEST_BYTES:
            return await self._read(data)
        if self._backlog_bytes >= self._max_backlog_bytes:
            raise self.refusal("overload", "the processor is behind: send it again shortly")
        self._backlog_bytes += len(data)
        try:
            async with self._turn:
                return await self._read(data)
        finally:
            self._backlog_bytes -= len(data)

    async def _read(self, data: bytes) -> ExportTraceServiceResponse:
        try:
            if has_too_many_parts(data):
                raise self.refusal("too_large", f"over {MAX_PARTS:,} spans: send smaller batches")
            request = schema.Request.FromString(data)
        except DecodeError:
            raise self.refusal("malformed", "not an OTLP ExportTraceServiceRequest") from None
        rejected: Counter[str] = Counter()
        await self._slicer.run(self._steps(request, rejected))
        return self._answer(rejected)

    def _steps(self, request: Any, rejected: Counter[str]) -> Iterator[None]:
        arrived = time.time()
        for source in request.resource_spans:
            resource, others = source.resource, []
            for scope in source.scope_spans:
                if scope.scope.name != SCOPE_NAME:
                    others.append(scope)
                    continue
                for spans in _in_steps(scope.spans, _OWN_A_STEP):
                    if self._take_own(spans, rejected):
                        self._note_signer(resource)
                    yield
            for scope in others:
                take = partial(self._take_foreign, resource, scope.scope.name)
                for spans in _in_steps(scope.spans, _OTHERS_A_STEP):
                    for marked in _in_steps(self._sift(spans), _FOREIGN_A_STEP):
                        self._each(take, marked, arrived, rejected)
                        yield
                    yield
            yield

    def _take_own(self, spans: list[bytes], rejected: Counter[str]) -> bool:
        """Whether any of them was signed."""
        self._metrics.spans["loopfuse"] += len(spans)
        # One stage at a time over all the spans: short loops stay in the CPU's caches.
        arrivals = self._each(carried, spans, self._keys, rejected)
        self._each(self._judge.take, arrivals, time.time(), rejected)
        return bool(arrivals)

    def _each[A, B, C](
        self, stage: Callable[[A, B], C | None], items: list[A], given: B, rejected: Counter[str]
    ) -> list[C]:
        """One bad span, or one fault of ours, must not cost the rest of the batch."""
        results = []
        for item in items:
            try:
                if (result := stage(item, given)) is not None:
                    results.append(result)
            except Exception as error:
                rejected[self._cause(error)] += 1
        return results

    def _sift(self, spans: list[bytes]) -> list[bytes]:
        """Of other instrumentations' spans, those that may be about a model or a tool."""
        joined = b"".join(spans)  # One search of the lot is much faster than one of each.
        marked = [raw for raw in spans if _is_marked(raw)] if _is_marked(joined) else []
        self._metrics.spans["genai"] += len(marked)
        self._metrics.spans["other"] += len(spans) - len(marked)
        return marked

    def _take_foreign(self, resource: bytes, scope: str, span: bytes, now: float) -> None:
        if _instance(resource) not in self._signers:
            self._onlooker.take(_decoded(resource, scope, span), now)

    def _note_signer(self, resource: bytes) -> None:
        """Its model calls are counted from its Reports, whoever else describes them."""
        try:
            instance = _instance(resource)
        except DecodeError, Refused:
            return
        self._signers[instance] = self._signers.pop(instance, None)
        if len(self._signers) > MAX_SIGNING_INSTANCES:
            del self._signers[next(iter(self._signers))]

    def _cause(self, error: Exception) -> str:
        if isinstance(error, Refused):
            return error.cause
        if isinstance(error, DecodeError):
            return "malformed"
        if self._may_warn("traceback"):
            log.error("a span could not be judged", exc_info=error)
        return "fault"

    def _answer(self, rejected: Counter[str]) -> ExportTraceServiceResponse:
        response = ExportTraceServiceResponse()
        if rejected:
            for cause, count in rejected.items():
                self._metrics.spans_dropped[cause] += count
                if self._may_warn(f"spans {cause}"):
                    log.warning("rejected spans %s", _ADVICE[cause])
            response.partial_success.rejected_spans = rejected.total()
            response.partial_success.error_message = "; ".join(
                f"{count} {_ADVICE[cause]}" for cause, count in rejected.items()
            )
        return response

    def _may_warn(self, subject: str) -> bool:
        now = time.monotonic()
        if subject in self._warned_at and now - self._warned_at[subject] < _WARN_INTERVAL_S:
            return False
        self._warned_at[subject] = now
        return True


def _in_steps(spans: Sequence[bytes], size: int) -> Iterator[Any]:
    return (spans[start : start + size] for start in range(0, len(spans), size))


def _is_marked(raw: bytes) -> bool:
    return any(schema.holds(raw, marker) for marker in MARKERS)


def _instance(resource: bytes) -> int:
    return _read_instance(schema.bounded(resource, MAX_RESOURCE_BYTES))


@lru_cache(maxsize=512)
def _read_instance(resource: bytes) -> int:
    values = {
        each.key: each.value.string_value for each in Resource.FromString(resource).attributes
    }
    return hash(tuple(map(values.get, _INSTANCE_KEYS)))


def _decoded(resource: bytes, scope: str, span: bytes) -> ResourceSpans:
    decoded = ResourceSpans()
    decoded.resource.MergeFromString(resource)
    decoded.scope_spans.add(scope={"name": scope}).spans.add().MergeFromString(schema.bounded(span))
    return decoded
