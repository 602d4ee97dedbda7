"""Which earlier call a call continues: the one whose reply ends its history.

Each reply is continued once. Sharing a trace or a prompt links nothing, so a batch of calls under
one root span stays a batch. When in doubt there is no link.
"""

from collections.abc import Iterator

from msgspec import Struct

from loopfuse_core.history import StepReader
from loopfuse_core.message import Message
from loopfuse_processor.dialects.activity import ModelCall, Tail
from loopfuse_processor.dialects.recent import Recent
from loopfuse_processor.dialects.sighting import Sighting

MAX_REPLIES = 50_000
MAX_ALIKE = 8
"""Open replies kept that read the same."""
MAX_KEPT_CHARS = 2048


class Thread(Struct, frozen=True):
    """A line of calls, each of which continues the one before."""

    session: str
    branch: int
    conversation: str


class OpenReply(Struct, frozen=True, eq=False):
    """A reply that no call has continued yet."""

    key: int
    thread: Thread
    trace_id: bytes
    start: float
    end: float
    request_length: int
    cue: int
    agent: str
    reply: Message | None
    """Kept if small, for a request that sends results alone, as with `previous_response_id`."""


class Links:
    def __init__(self, reader: StepReader) -> None:
        self._digest = reader.digest
        self._open: Recent[tuple[str, int], list[OpenReply]] = Recent(MAX_REPLIES, list)

    def offer(self, seen: Sighting, call: ModelCall, thread: Thread) -> None:
        cue = self._cue(call.tail.answers[-1] if call.tail.answers else None)
        key = self.reply_key(call.reply) if call.reply else cue
        kept = call.reply if call.reply and _is_worth_keeping(call.reply) else None
        alike = self._open[seen.source.scope, key]
        del alike[: 1 - MAX_ALIKE]
        alike.append(
            OpenReply(
                key,
                thread,
                seen.trace_id,
                seen.start,
                seen.end,
                call.tail.length,
                cue,
                seen.agent,
                kept,
            )
        )

    def find(self, seen: Sighting, tail: Tail) -> OpenReply | None:
        cue = self._cue(tail.cue)
        for key, is_id in self._keys(tail, cue):
            alike = self._open.peek((seen.source.scope, key)) or ()
            earlier = [reply for reply in reversed(alike) if _could_precede(reply, seen)]
            if found := _choose(earlier, seen, tail, None if is_id else cue):
                return found
        return None

    def take(self, seen: Sighting, tail: Tail) -> OpenReply | None:
        found = self.find(seen, tail)
        if found:
            self._open[seen.source.scope, found.key].remove(found)
        return found

    def reply_key(self, reply: Message) -> int:
        if reply.calls and reply.calls[0].id:
            return self._id_key(reply.calls[0].id)
        return self._digest(
            "\0".join(("reply", reply.text.strip(), *(c.name for c in reply.calls)))
        )

    def _keys(self, tail: Tail, cue: int) -> Iterator[tuple[int, bool]]:
        """Where the earlier call may be filed, and whether that is under a provider's id."""
        if tail.reply:
            yield self.reply_key(tail.reply), bool(tail.reply.calls and tail.reply.calls[0].id)
            yield cue, False  # Its reply may not have been recorded.
        else:
            yield from ((self._id_key(m.call_id), True) for m in tail.answers if m.call_id)

    def _id_key(self, call_id: str) -> int:
        return self._digest("call\0" + call_id)

    def _cue(self, message: Message | None) -> int:
        return self._digest(f"cue\0{message.call_id}\0{message.text}" if message else "")


def _could_precede(reply: OpenReply, seen: Sighting) -> bool:
    named = (reply.thread.conversation, seen.conversation)
    return reply.start <= seen.start and (not all(named) or named[0] == named[1])


def _choose(
    earlier: list[OpenReply], seen: Sighting, tail: Tail, cue: int | None
) -> OpenReply | None:
    """Of replies that read the same, newest first, the one that this history grew from."""
    near = [reply for reply in earlier if _is_near(reply, seen)]
    for group in (near, earlier):
        fitting = [reply for reply in group if cue in (None, reply.cue)]
        if exact := [reply for reply in fitting if reply.request_length == tail.reply_at]:
            return exact[0]
        if len(fitting) == 1:
            return fitting[0]  # A sliding window, or results sent alone.
    # The app may have rewritten the message before the reply, such as a reminder that it moves on.
    grown = [reply for reply in near if reply.request_length - tail.reply_at in (0, 1)]
    return grown[0] if len(grown) == 1 else None


def _is_near(reply: OpenReply, seen: Sighting) -> bool:
    return reply.trace_id == seen.trace_id or bool(seen.conversation and reply.thread.conversation)


def _is_worth_keeping(reply: Message) -> bool:
    size = len(reply.text) + sum(len(call.arguments) + len(call.name) for call in reply.calls)
    return bool(reply.calls) and size <= MAX_KEPT_CHARS
