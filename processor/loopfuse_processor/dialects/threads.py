"""Sightings, in the order in which they began, turned into sessions and their events.

Model calls that carry their messages are the best evidence, and are linked by them. Failing that,
the tool spans of one agent stand in for its turns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from loopfuse_core.history import StepReader
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.pricing import Pricer
from loopfuse_core.step import Opening, Spend, Step
from loopfuse_processor.dialects.activity import Enclosure, ModelCall, Tail, ToolRun
from loopfuse_processor.dialects.links import Links, OpenReply, Thread
from loopfuse_processor.dialects.recent import Recent
from loopfuse_processor.dialects.sighting import Sighting
from loopfuse_processor.dialects.twins import Twins

MAX_REMEMBERED = 50_000
"""Of each kind: sessions, traces, agents and graph steps."""
_HEARD = 16


class ForeignEvents(Struct, frozen=True):
    """Consecutive events of one session. They are unsigned, so they never reach a kill switch."""

    scope: str
    session: str
    service: str
    trace_id: bytes
    span_id: bytes
    events: tuple[Step | Spend | Opening, ...]


@dataclass(slots=True)
class _Session:
    branches: int = 0
    trace_id: bytes = b""
    calls_in_trace: int = 0
    heard: tuple[int, ...] = ()
    """What users' messages have said of late."""


@dataclass(slots=True)
class _Trace:
    has_calls: bool = False
    has_messages: bool = False


@dataclass(slots=True)
class _Place:
    """What is known of a span that has calls or tools under it."""

    step_of: bytes | None = None
    """If it is one step of a graph, the graph's span."""
    conversation: str = ""
    has_tools: bool = False
    thread: Thread | None = None
    last_end: float = 0.0


class Threads:
    def __init__(self, reader: StepReader, pricer: Pricer) -> None:
        self.pricer = pricer
        self._reader = reader
        self._links = Links(reader)
        self._twins = Twins()
        self._sessions: Recent[tuple[str, str], _Session] = Recent(MAX_REMEMBERED, _Session)
        self._traces: Recent[bytes, _Trace] = Recent(MAX_REMEMBERED, _Trace)
        self._places: Recent[bytes, _Place] = Recent(2 * MAX_REMEMBERED, _Place)

    def note_structure(self, seen: Sighting) -> None:
        """Learn what a span says of its trace, as soon as it arrives."""
        match seen.activity:
            case Enclosure(is_agent=is_agent):
                place = self._places[seen.trace_id + seen.span_id]
                place.step_of = None if is_agent else seen.parent_id
                place.conversation = seen.conversation or place.conversation
            case ModelCall(is_turn=True):
                trace = self._traces[seen.trace_id]
                trace.has_calls = True
                trace.has_messages |= _has_messages(seen)
                if not trace.has_messages:  # Some emitters put tools under the call that asked.
                    self._places[seen.trace_id + seen.span_id].step_of = seen.parent_id

    def note_place(self, seen: Sighting) -> None:
        """Learn what a span says of its agent, before any of that agent's spans is judged."""
        if self._traces[seen.trace_id].has_messages:
            return
        place = self._place(seen)
        place.conversation = place.conversation or seen.conversation
        place.has_tools |= isinstance(seen.activity, ToolRun)

    def lacks_predecessor(self, seen: Sighting) -> bool:
        if not isinstance(call := seen.activity, ModelCall) or not _continues(call.tail):
            return False
        is_twin = call.reply and self._twins.awaits(seen, self._links.reply_key(call.reply))
        return not is_twin and self._links.find(seen, call.tail) is None

    def model_call(self, seen: Sighting, call: ModelCall) -> ForeignEvents | None:
        paid = any(_tokens(call))
        if seen.failure and not (paid or call.reply):
            return None  # Its retry carries the same history.
        is_new_spend = not paid or self._twins.is_new(seen, _tokens(call))
        if not _has_messages(seen):
            thread = self._thread_of_place(seen)
            return _events(seen, thread, self._spend(seen, call, thread)) if is_new_spend else None
        if call.reply and not self._twins.is_new(seen, self._links.reply_key(call.reply)):
            return None
        before = self._links.take(seen, call.tail)
        thread = self._thread_after(before, seen)
        self._links.offer(seen, call, thread)
        step = self._step(before, seen, call.tail, thread) if before else None
        opening = self._opening(seen, call.tail, thread)
        spend = self._spend(seen, call, thread) if is_new_spend else _free_turn(seen, thread)
        return _events(seen, thread, step, opening, spend)

    def tool_runs(self, together: Sequence[Sighting]) -> ForeignEvents | None:
        """Tools that ran side by side are one Step."""
        first = together[0]
        trace = self._traces[first.trace_id]
        exchanges = [pair for seen in together if (pair := _exchange(seen))]
        if trace.has_messages or not exchanges:
            return None
        place, thread = self._place(first), self._thread_of_place(first)
        calls, answers = zip(*exchanges, strict=True)
        end = max(seen.end for seen in together)
        step = self._reader.step(
            Message("assistant", calls=calls, agent=first.agent),
            answers,
            at=end,
            waited_s=max(0.0, end - (place.last_end or first.start)),
            branch=thread.branch,
        )
        place.last_end = end
        return _events(first, thread, None if trace.has_calls else _free_turn(first, thread), step)

    def place_id(self, seen: Sighting) -> bytes:
        """The span of the agent that did this, looking through one step of its graph."""
        if seen.conversation and not seen.parent_id:
            return f"{seen.source.scope}\0{seen.conversation}".encode()
        parent = self._places.peek(seen.trace_id + seen.parent_id)
        return seen.trace_id + ((parent and parent.step_of) or seen.parent_id)

    def _place(self, seen: Sighting) -> _Place:
        return self._places[self.place_id(seen)]

    def _thread_of_place(self, seen: Sighting) -> Thread:
        place = self._place(seen)
        conversation = seen.conversation or place.conversation
        if isinstance(seen.activity, ModelCall):
            place.last_end = seen.end
        if not (place.has_tools or conversation):
            return self._new_thread(seen, "")  # Calls with no tools between them may be a batch.
        if place.thread is None or seen.conversation not in ("", place.thread.conversation):
            place.thread = self._new_thread(seen, conversation)
        return place.thread

    def _thread_after(self, before: OpenReply | None, seen: Sighting) -> Thread:
        if before and seen.conversation in ("", before.thread.conversation):
            return before.thread
        return self._new_thread(seen, seen.conversation)

    def _new_thread(self, seen: Sighting, conversation: str) -> Thread:
        if not conversation:
            return Thread(f"{seen.trace_id.hex()}-{seen.span_id.hex()}", 0, "")
        session = self._sessions[seen.source.scope, conversation]
        # The first is the main branch. Others avoid the small numbers that core reserves.
        branch = self._reader.digest(seen.span_id) if session.branches else 0
        session.branches += 1
        return Thread(conversation, branch, conversation)

    def _step(self, before: OpenReply, seen: Sighting, tail: Tail, thread: Thread) -> Step | None:
        reply = tail.reply or before.reply
        if reply is None:
            return None
        return self._reader.step(
            replace(reply, agent=reply.agent or before.agent),
            [answer for answer in tail.answers if answer.role != "system"],
            at=seen.start,
            waited_s=max(0.0, seen.start - before.end),
            branch=thread.branch,
        )

    def _opening(self, seen: Sighting, tail: Tail, thread: Thread) -> Opening | None:
        """A person spoke if a new trace starts with a user's message.

        That is sure if the last trace held a whole run. If each call has a trace of its own, the
        message may be a tool's output, and one heard before most likely is.
        """
        session = self._sessions[seen.source.scope, thread.session]
        if session.trace_id == seen.trace_id:
            session.calls_in_trace += 1
            return None
        calls_before, session.calls_in_trace = session.calls_in_trace, 1
        session.trace_id = seen.trace_id
        if not calls_before or tail.answers[-1].role != "user":
            return None
        said = self._reader.digest(tail.answers[-1].text)
        is_sure, is_fresh = calls_before > 1, said not in session.heard
        session.heard = (*session.heard, said)[-_HEARD:]
        return Opening(seen.start, is_sure) if is_sure or is_fresh else None

    def _spend(self, seen: Sighting, call: ModelCall, thread: Thread) -> Spend:
        tokens = _tokens(call)
        cost = None
        if any(tokens):
            cost = self.pricer.cost(call.model, call.usage, provider=call.provider)
        return Spend(seen.end, thread.branch, 0, *tokens, cost, call.is_turn)


def _has_messages(seen: Sighting) -> bool:
    call = seen.activity
    return (
        isinstance(call, ModelCall)
        and call.is_turn
        and any(answer.role != "system" for answer in call.tail.answers)
    )


def _continues(tail: Tail) -> bool:
    return tail.reply is not None or any(answer.call_id for answer in tail.answers)


def _tokens(call: ModelCall) -> tuple[int, int]:
    return call.usage.input_tokens, call.usage.output_tokens


def _free_turn(seen: Sighting, thread: Thread) -> Spend:
    """Turns are counted by their Spends, even where the tokens are unknown or counted elsewhere."""
    return Spend(seen.start, thread.branch, 0, 0, 0, None)


def _exchange(seen: Sighting) -> tuple[ToolCall, Message] | None:
    """A call and its answer; None if too little was recorded to tell one call from another."""
    run = seen.activity
    assert isinstance(run, ToolRun)
    if run.result is None and not (seen.failure and (seen.complaint or run.arguments is not None)):
        return None
    call_id = seen.span_id.hex()
    text = seen.complaint if run.result is None else run.result
    return (
        ToolCall(call_id, run.name, run.arguments or ""),
        Message("tool", text, call_id=call_id, failure=seen.failure),
    )


def _events(
    seen: Sighting, thread: Thread, *events: Step | Spend | Opening | None
) -> ForeignEvents:
    known = tuple(event for event in events if event is not None)
    scope, service = seen.source.scope, seen.source.service
    return ForeignEvents(scope, thread.session, service, seen.trace_id, seen.span_id, known)
