"""Everything that the client iterates: pages, events, text and bytes.

A *source* is an async generator function of batches. It keeps its position outside the generator and
moves it just before it yields, so calling it again, after a cut or a cancellation, gives exactly the rest.
"""

import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Generic, Protocol, Self, TypeVar

import anyio

from greenroom_storage.errors import GreenroomError

from .transport import Backoff, Transport

T = TypeVar("T")
Source = Callable[[], AsyncGenerator[list[T]]]

STEADY_AFTER = 1.0  # a connection that lasted this long has ended the outage before it


class AsyncStream(Generic[T]):
    """`async for` gives one member at a time. Cancelling a read loses nothing: the next one goes on.

    To leave it early, use it in `async with`, which releases its connection.
    """

    def __init__(self, source: Source[T]) -> None:
        self._source = source
        self._running: AsyncGenerator[list[T]] | None = None
        self._unread: deque[T] = deque()
        self._ended = False
        self._one_reader = anyio.ResourceGuard("reading")  # a second would open a connection of its own

    async def next_batch(self) -> list[T]:
        """All that has arrived, waiting only if that is nothing. Empty at the end."""
        batch = list(self._unread)
        self._unread.clear()
        while not batch and not self._ended:
            running, self._running = self._running or self._source(), None
            try:
                with self._one_reader:
                    batch = await anext(running)
                self._running = running
            except StopAsyncIteration:
                self._ended = True
        return batch

    async def aclose(self) -> None:
        self._ended = True
        running, self._running = self._running, None
        if running:
            await running.aclose()

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        if not self._unread:
            self._unread.extend(await self.next_batch())
            if not self._unread:
                raise StopAsyncIteration
        return self._unread.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Page(Protocol[T]):
    data: list[T]
    next_cursor: str | None


def paged(read: Callable[[str | None], Awaitable[_Page[T]]]) -> AsyncStream[T]:
    cursor: str | None = None
    more = True

    async def pages() -> AsyncGenerator[list[T]]:
        nonlocal cursor, more
        while more:
            page = await read(cursor)
            cursor, more = page.next_cursor, page.next_cursor is not None
            yield page.data

    return AsyncStream(pages)


def resumed(transport: Transport, connect: Source[T]) -> AsyncStream[T]:
    """`connect` lasts for one connection, and yields an empty batch for any other sign of life."""

    async def connections() -> AsyncGenerator[list[T]]:
        backoff = Backoff(transport)
        while True:
            alive_since = None
            try:
                async with aclosing(connect()) as batches:
                    async for batch in batches:
                        alive_since = alive_since or time.monotonic()
                        if batch:
                            backoff.reset()
                            yield batch
                return
            except GreenroomError as error:
                if alive_since and time.monotonic() - alive_since > STEADY_AFTER:
                    backoff.reset()
                await backoff.pause(error)

    return AsyncStream(connections)
