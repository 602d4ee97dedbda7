"""Reading a reply as its bytes pass to the app.

Streams, raw responses and streaming responses all read one HTTP response, so the tap goes on that
object. The app's own objects stay the client's, with their types and every method.
"""

import re
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec

from loopfuse.errors import SessionStopped
from loopfuse.faults import contained
from loopfuse.gate import ModelCall
from loopfuse.openai.api import Api
from loopfuse.request import Reply

_BATCH_BYTES = 32 * 1024
"""About 120 tokens, a quarter of the shortest chant. Batches cost a fifth of single events."""
_DATA = re.compile(rb"\ndata: ?(\{.*)")
_TAPPED = ("iter_bytes", "aiter_bytes", "close", "aclose")


class Tap:
    def __init__(self, call: ModelCall, api: Api, *, streamed: bool) -> None:
        self._call, self._api = call, api
        self._stream = api.stream_reader() if streamed and api.stream_reader else None
        self._unread = [b"\n"]
        self._room = _BATCH_BYTES
        self._reading = False
        self._done = False

    def listen(self, response: Any) -> None:
        # Weak, so that a response which the app drops is freed, and its span ends.
        self._response = weakref.ref(response)
        self._finalizer = weakref.finalize(response, self._finish)
        if response.is_closed and not self._stream:
            self._unread.append(response.content)
            self._finish()
            return
        vars(response).update({name: getattr(self, name) for name in _TAPPED})
        self._call.turn.settle = self._settle

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        keep, session = self._unread.append, self._call.session
        with self as response:
            for chunk in type(response).iter_bytes(response, *args, **kwargs):
                keep(chunk)
                self._room -= len(chunk)
                if (self._room < 0 or session.stop) and (stopped := self._look()):
                    response.close()
                    raise stopped
                self._reading = False
                yield chunk
                self._reading = True

    async def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        keep, session = self._unread.append, self._call.session
        with self as response:
            async with aclosing(type(response).aiter_bytes(response, *args, **kwargs)) as chunks:
                async for chunk in chunks:
                    keep(chunk)
                    self._room -= len(chunk)
                    if (self._room < 0 or session.stop) and (stopped := self._look()):
                        await response.aclose()
                        raise stopped
                    self._reading = False
                    yield chunk
                    self._reading = True

    def close(self) -> None:
        response = self._closing()
        type(response).close(response)

    async def aclose(self) -> None:
        response = self._closing()
        await type(response).aclose(response)

    def _closing(self) -> Any:
        # The response also closes itself during a read, before that read's bytes or error reach us.
        if not self._reading:
            self._finish()
        return self._response()

    def __enter__(self) -> Any:
        """The response is being read to its end."""
        self._reading = True
        return self._response()

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        self._finish(None if isinstance(error, GeneratorExit) else error)

    def _look(self) -> SessionStopped | None:
        """Read what has come, which may be a chant. Returns the exception that ends the stream."""
        if self._stream:
            self._read_events()
        return self._call.cut_off()

    @contained
    def _read_events(self) -> None:
        unread = b"".join(self._unread)
        whole = max(unread.rfind(b"\n"), 0)
        events = _DATA.findall(unread, 0, whole)
        self._unread[:] = [unread[whole:]]
        # One very long event is not searched again for each of its chunks.
        self._room = len(unread) - whole + _BATCH_BYTES
        if self._stream and (prose := self._stream.feed(events)):
            self._call.hear(prose)

    def _settle(self) -> None:
        self._read_events()
        if self._stream and self._stream.complete:
            self._finish()

    @contained
    def _finish(self, error: BaseException | None = None) -> None:
        if self._done:
            return
        self._done = True
        self._finalizer.detach()
        if response := self._response():
            for name in _TAPPED:
                vars(response).pop(name, None)
        self._call.finish(self._reply() or Reply(), error)

    @contained
    def _reply(self) -> Reply | None:
        if self._stream:
            self._stream.feed(_DATA.findall(b"".join(self._unread)))
            return self._stream.reply()
        try:
            return self._api.read_reply(msgspec.json.decode(b"".join(self._unread)))
        except ValueError:
            return None  # The app left before the end.
