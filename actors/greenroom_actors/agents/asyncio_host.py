"""Runs asyncio agents on a loop that is neither Trio's nor the database's.

An agent's calls reach its Turn through one queue, which keeps them in order and lets
tokens cross threads in batches.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import trio

from greenroom_storage.bridge import when_done
from greenroom_storage.records.events import PartType

from ..catalog import Runner
from ..sessions.turn import RunningTurn, turn_ended
from ..supervision.signals import Signal
from .api import Turn
from .python import AgentFunction, call_agent

T = TypeVar("T")

WRITES_PER_WAIT = 256
SIZE_PER_WAIT = 256 * 2**10
CANCEL_GRACE = 2.0  # after it the Turn ends without the agent, whose later calls are refused

_Call = tuple[Callable[..., Awaitable[Any]], tuple[Any, ...], Future[Any] | None]


def asyncio_runner(function: AgentFunction, loop: asyncio.AbstractEventLoop) -> Runner:
    async def run(running: RunningTurn) -> None:
        turn = _AsyncioTurn(running)
        outcome: Future[None] = Future()
        finished = when_done(outcome)

        async def host() -> None:
            try:
                await call_agent(function, turn, other_loop="trio")
                outcome.set_result(None)
            except BaseException as error:  # SystemExit too, which would end the loop for every agent
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        task = asyncio.run_coroutine_threadsafe(host(), loop)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(turn.relay, nursery)
                await finished.wait()
                await turn.wait_relayed()
                nursery.cancel_scope.cancel()
        finally:
            task.cancel()
            turn.close()
            with trio.move_on_after(CANCEL_GRACE, shield=True):
                await finished.wait()
        outcome.result()

    return run


class _AsyncioTurn(Turn):
    def __init__(self, running: RunningTurn) -> None:
        super().__init__(running)
        self._write = self._post_write
        self._token = trio.lowlevel.current_trio_token()
        self._calls: deque[_Call] = deque()
        self._changed = Signal()
        self._asleep = False
        self._closed = False
        self._writes = self._size = 0  # since the agent last waited

    # On the agent's loop.

    async def _post_write(self, part_type: PartType, text: str) -> None:
        self._writes += 1
        self._size += str.__len__(text)  # a wrong type should fail here, in the agent
        if self._writes < WRITES_PER_WAIT and self._size < SIZE_PER_WAIT:
            self._post((self._running.write, (part_type, text), None))
        else:
            self._writes = self._size = 0
            await self._call(self._running.write, part_type, text)

    async def _call(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        reply: Future[T] = Future()
        self._post((method, args, reply))
        return await asyncio.wrap_future(reply)

    def _post(self, call: _Call) -> None:
        self._calls.append(call)
        if self._closed:
            self._calls.clear()
            raise turn_ended()
        if self._asleep:
            self._asleep = False
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._changed.notify)

    # On Trio.

    async def relay(self, nursery: trio.Nursery) -> None:
        while True:
            self._asleep = True
            if not self._calls:
                self._changed.notify()
                await self._changed.wait()
                continue
            self._asleep = False
            method, args, reply = self._calls[0]
            if reply is None:
                await method(*args)
            else:
                # A task of its own, so that text flows while an approval waits.
                await nursery.start(_answer, method, args, reply)
            self._calls.popleft()

    async def wait_relayed(self) -> None:
        while self._calls:
            await self._changed.wait()

    def close(self) -> None:
        self._closed = True


async def _answer(
    method: Callable[..., Awaitable[Any]],
    args: tuple[Any, ...],
    reply: Future[Any],
    task_status: trio.TaskStatus[None],
) -> None:
    token = trio.lowlevel.current_trio_token()
    try:
        with trio.CancelScope() as scope:
            # The agent may give up on one call, as `asyncio.timeout` does, and go on.
            reply.add_done_callback(
                lambda _: token.run_sync_soon(scope.cancel) if reply.cancelled() else None
            )
            task_status.started()
            try:
                result = await method(*args)
            except Exception as error:
                if reply.set_running_or_notify_cancel():
                    reply.set_exception(error)
            else:
                if reply.set_running_or_notify_cancel():
                    reply.set_result(result)
    finally:
        reply.cancel()
