"""Running a call or a generator inside a `with` block, and telling the block when it is over.

A generator shares its context with whoever reads it, so a block held across a yield would leak
into the app's code, and be left from another task. It is entered anew for each step instead.
"""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any

_END: Any = object()


class Block:
    """As it stands it does nothing, and so stands in after a fault of ours."""

    def start(self) -> None:
        """Called once, before the block is first entered. It may wait, or refuse by raising."""

    async def start_async(self) -> None:
        self.start()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        pass

    def end(self, error: BaseException | None) -> None:
        """Called once, outside the block. A generator left early ends with GeneratorExit."""


Begin = Callable[[], Block | None]
"""Called when the work starts, which for a coroutine or a generator is not when it is made."""


def call[T](begin: Begin, work: Callable[[], T]) -> T:
    with _Lifetime(begin) as block:
        block.start()
        with block:
            return work()


async def call_async[T](begin: Begin, work: Callable[[], Awaitable[T]]) -> T:
    with _Lifetime(begin) as block:
        await block.start_async()
        with block:
            return await work()


def stream[T](begin: Begin, items: Iterator[T]) -> Generator[T]:
    with _Lifetime(begin) as block:
        block.start()
        try:
            while True:
                with block:
                    item = next(items, _END)
                if item is _END:
                    return
                yield item
        finally:
            if close := getattr(items, "close", None):
                with block:
                    close()


async def stream_async[T](begin: Begin, items: AsyncIterator[T]) -> AsyncGenerator[T]:
    with _Lifetime(begin) as block:
        await block.start_async()
        step = first_step(items, _END)
        try:
            while True:
                with block:
                    item = await step
                if item is _END:
                    return
                yield item
                step = anext(items, _END)
        finally:
            if close := getattr(items, "aclose", None):
                with block:
                    await close()


class _Lifetime:
    def __init__(self, begin: Begin) -> None:
        self._block = begin() or Block()

    def __enter__(self) -> Block:
        return self._block

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        self._block.end(error)


def first_step[T](items: AsyncIterator[T], *default: T) -> Awaitable[T]:
    """Start an async generator that we will close, without the event loop's learning of it.

    At shutdown the loop closes all that it knows at once, and logs an error for each that is
    being closed already.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(items, *default)
    finally:
        sys.set_asyncgen_hooks(*hooks)
