"""Runs asyncio code for Trio, on a thread with a loop of its own.

anyio's portal hosts the loop. Calls go straight to it rather than through the portal,
which would block Trio or cost a worker thread for each one.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio.from_thread
import trio

T = TypeVar("T")

STARVED_AFTER = 0.005
COURTESY_PAUSE = 0.001


class _LastingLoop(asyncio.SelectorEventLoop):
    """asyncio lets `sys.exit` in any task end the loop for all of them. Here it fails only that task."""

    def run_forever(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # signals never reach this thread
                return super().run_forever()


@asynccontextmanager
async def open_asyncio_loop(name: str) -> AsyncIterator[asyncio.AbstractEventLoop]:
    stack = ExitStack()

    def start() -> asyncio.AbstractEventLoop:
        portal = stack.enter_context(
            anyio.from_thread.start_blocking_portal(backend_options={"loop_factory": _LastingLoop}, name=name)
        )
        return portal.call(asyncio.get_running_loop)

    try:
        yield await trio.to_thread.run_sync(start)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(stack.close)


def when_done(future: Future[Any]) -> trio.Event:
    """An event that is set, in Trio's thread, once `future` is done."""
    done, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    return done


class Bridge(trio.abc.Instrument):
    """Submits coroutines to `loop`. As an instrument, it keeps a busy Trio from starving them of the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._started: dict[Future[Any], float] = {}  # oldest first
        self._progress = threading.Event()

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Cancelling the caller abandons the coroutine, which still runs to its end."""
        return await self.wait(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    async def wait(self, future: Future[T]) -> T:
        self._started[future] = time.monotonic()
        future.add_done_callback(lambda _: self._progress.set())
        try:
            await when_done(future).wait()
        finally:
            del self._started[future]
        return future.result()

    def before_io_wait(self, timeout: float) -> None:
        # A zero timeout means that Trio has more to run and will not let go of the GIL by itself.
        if timeout == 0 and self._started:
            future, started = next(iter(self._started.items()))
            if time.monotonic() - started > STARVED_AFTER:
                self._progress.clear()
                if not future.done():
                    self._progress.wait(COURTESY_PAUSE)
