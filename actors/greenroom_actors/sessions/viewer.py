"""One client following one Session. It has a cursor and no queue, so a stalled one costs one batch."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

import trio

from greenroom_storage.queries import events
from greenroom_storage.records.events import Entry

from ..access.rechecks import Rechecker, Watch
from ..supervision.signals import Signal
from .feed import Batch, Encoder, Feed

DELETION_GRACE = 1.0  # for a viewer that is behind to reach `session.deleted`

Ending = Literal["deleted", "revoked", "expired", "shutdown"]


class Sink(Protocol):
    """A client's connection. Holds at most one piece of data."""

    heartbeat_interval: float
    catching_up: AbstractAsyncContextManager[object]  # bounds the reads of viewers that share a connection

    def offer(self, data: bytes) -> bool:
        """Take `data` without waiting. False if `drain` must finish the job."""

    async def drain(self) -> None: ...

    def offer_heartbeat(self) -> None:
        """As `offer`, with something that only shows the connection is alive."""


class Viewer:
    def __init__(
        self, feed: Feed, cursor: int, encoder: Encoder, sink: Sink, rechecker: Rechecker, read_limit: int
    ) -> None:
        self._feed = feed
        self._cursor = cursor
        self._encoder = encoder
        self._sink = sink
        self._rechecker = rechecker
        self._read_limit = read_limit
        self._scope = trio.CancelScope()
        self._ending: Ending = "deleted"
        self._waiting = False
        self._woken = Signal()

    def offer(self, batch: Batch[Entry]) -> int:
        if not self._waiting or self._cursor != batch.after or self._rechecker.every_delivery:
            self.wake()
            return 0
        data = batch.encode(self._encoder)
        self._cursor = batch.last_sequence
        if not self._sink.offer(data):
            self.wake()
        return len(data)

    def wake(self) -> None:
        self._waiting = False
        self._woken.notify()
        if self._feed.deleted:
            self._scope.deadline = min(self._scope.deadline, trio.current_time() + DELETION_GRACE)

    def end(self, ending: Ending) -> None:
        self._ending = ending
        self._waiting = False
        self._scope.cancel()

    async def run(self, watch: Watch) -> Ending:
        """Send the rest of the log, then follow it. The sink may be left with part of a batch."""
        feed, sink = self._feed, self._sink
        with self._scope, self._rechecker.watching(watch):
            while True:
                await sink.drain()
                if self._cursor < feed.last_sequence:
                    async with sink.catching_up:
                        await self._offer_next(watch)
                        await sink.drain()
                elif feed.deleted:
                    break
                else:
                    await self._wait()
        return self._ending

    async def _offer_next(self, watch: Watch) -> None:
        batch, floor = await self._feed.read(events.read_to_send, self._cursor, self._read_limit)
        if self._cursor < floor:
            self.end("expired")
        elif self._rechecker.every_delivery:
            await self._rechecker.check([watch])
        await trio.lowlevel.checkpoint_if_cancelled()
        self._sink.offer(batch.encode(self._encoder))
        self._cursor = batch.last_sequence

    async def _wait(self) -> None:
        self._waiting = True
        with trio.move_on_after(self._sink.heartbeat_interval):
            await self._woken.wait()
        if self._waiting:
            self._waiting = False
            self._sink.offer_heartbeat()
