"""One call of a framework's model, from the gate to its reply, whichever provider serves it."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, Self

from loopfuse import scope
from loopfuse.faults import attempt, contained
from loopfuse.frameworks import blocks
from loopfuse.frameworks.blocks import Block
from loopfuse.gate import ModelCall
from loopfuse.request import Reply
from loopfuse.statuses import is_rejection
from loopfuse_core.pricing import Usage

_BATCH_CHARACTERS = 400

Send = Callable[[], Any]
Admit = Callable[[], "Sending | None"]
"""Returns None where an outer layer counts the call, or after a fault of ours."""


class ChunkReader(Protocol):
    complete: bool
    """Whether the reply has ended, though usage may still follow."""
    final: bool
    """Whether nothing can follow, so that the stream may never be read to its end."""

    def feed(self, chunk: Any) -> str:
        """Take a chunk, and return the prose in it."""

    def reply(self) -> Reply: ...


class Sending(Block):
    """`plain` makes the call as the app asked for it, and `noted` with the nudge, if any."""

    def __init__(self, call: ModelCall, plain: Send, noted: Send | None) -> None:
        self.call, self._plain, self.send = call, plain, noted or plain
        self.reader: ChunkReader | None = None
        """Set once the reply is known to be streamed."""
        self.from_cache = False
        """Then it costs nothing."""
        self._heard, self._prose = False, ""

    def start(self) -> None:
        self.call.proceed()

    async def start_async(self) -> None:
        await self.call.proceed_async()

    def __enter__(self) -> None:
        self.call.sending = self
        self.call.__enter__()

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        self.call.sending = None
        if error is not None and self._heard:
            self.end(error)  # What was streamed is paid for.
        self.call.__exit__(kind, error, traceback)

    def end(self, error: BaseException | None) -> None:
        if self.reader and not self.call.done and (self._heard or error is None):
            failure = None if isinstance(error, GeneratorExit) else error
            self.call.finish(attempt(self.reader.reply) or Reply(), failure)

    def finish(self, read: Callable[[Any], Reply], result: Any) -> Any:
        reply = attempt(read, result) or Reply()
        if self.from_cache:
            reply.usage = Usage()
        self.call.finish(reply)
        return result

    @contained
    def withdraw_note(self, error: Exception) -> bool:
        """Whether to send again without the nudge: some servers refuse a user message there."""
        if self.send is self._plain or self._heard or not is_rejection(error):
            return False
        self.send = self._plain
        return True

    def take(self, chunk: Any) -> Any:
        """Returns the chunk, or raises SessionStopped to cut the stream."""
        self._heard = True
        self._read(chunk)
        if self.call.session.stop and not self.call.done and (stopped := self.call.cut_off()):
            raise stopped
        return chunk

    def settle(self) -> None:
        if self.reader and self.reader.complete:
            self.end(None)

    @contained
    def _read(self, chunk: Any) -> None:
        assert self.reader
        self._prose += self.reader.feed(chunk)
        if len(self._prose) >= _BATCH_CHARACTERS:
            prose, self._prose = self._prose, ""
            self.call.hear(prose)
        if self.reader.final:
            self.end(None)


def open_sending() -> Sending | None:
    return call.sending if (call := scope.open_call.get()) else None


def result(admit: Admit, plain: Send, read: Callable[[Any], Reply]) -> Any:
    if not (sending := admit()):
        return plain()
    sending.start()
    with sending:
        while True:
            try:
                return sending.finish(read, sending.send())
            except Exception as error:
                if not sending.withdraw_note(error):
                    raise


async def result_async(admit: Admit, plain: Send, read: Callable[[Any], Reply]) -> Any:
    if not (sending := admit()):
        return await plain()
    await sending.start_async()
    with sending:
        while True:
            try:
                return sending.finish(read, await sending.send())
            except Exception as error:
                if not sending.withdraw_note(error):
                    raise


def stream(admit: Admit, plain: Send, reader: ChunkReader) -> Iterator[Any]:
    chunks = _Chunks(admit, plain, reader)
    return blocks.stream(chunks.begin, chunks)


def stream_async(admit: Admit, plain: Send, reader: ChunkReader) -> AsyncIterator[Any]:
    chunks = _Chunks(admit, plain, reader)
    return blocks.stream_async(chunks.begin, chunks)


class _Chunks:
    """A provider's stream, sync or async. It may be a call of its own, or part of a whole one."""

    def __init__(self, admit: Admit, plain: Send, reader: ChunkReader) -> None:
        self._admit, self._plain, self._reader = admit, plain, reader
        self._own: Sending | None = None
        self._taken: Callable[[Any], Any] = lambda chunk: chunk
        self._source: Any = None

    def begin(self) -> Sending | None:
        if own := self._admit():
            self._own, own.call.turn.settle = own, own.settle
        # A subclass's stream may read its parent's, whose text must not be heard twice.
        if (sending := own or open_sending()) and sending.reader is None:
            self._taken, sending.reader = sending.take, self._reader
        return own

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while True:
            try:
                if self._source is None:
                    self._source = iter(self._send())
                return self._taken(next(self._source))
            except Exception as error:
                if not self._starts_again(error):
                    raise

    async def __anext__(self) -> Any:
        while True:
            try:
                if self._source is not None:
                    return self._taken(await anext(self._source))
                self._source = aiter(self._send())
                return self._taken(await blocks.first_step(self._source))
            except Exception as error:
                if not self._starts_again(error):
                    raise

    def close(self) -> None:
        if close := getattr(self._source, "close", None):
            close()

    async def aclose(self) -> None:
        if close := getattr(self._source, "aclose", None):
            await close()

    def _send(self) -> Any:
        return self._own.send() if self._own else self._plain()

    def _starts_again(self, error: Exception) -> bool:
        if again := self._own and self._own.withdraw_note(error):
            self._source = None
        return bool(again)
