"""Periodic work over the whole node, always in bounded slices."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import access, heads
from greenroom_storage.values import now_ms

from .diagnostics import logger

SWEEP_INTERVAL = 60.0
SESSIONS_PER_SLICE = 64
ROWS_PER_SLICE = 100


class Alarm:
    """Ends a wait early. Ringing it while nobody waits ends the next one."""

    def __init__(self) -> None:
        self._rung = trio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._rung.wait()
        self._rung = trio.Event()


async def every(interval: float, work: Callable[[], Awaitable[None]], alarm: Alarm | None = None) -> NoReturn:
    while True:
        await (alarm or Alarm()).wait(interval)
        try:
            await work()
        except GreenroomError as error:  # an outage is no reason to give up on the node
            logger.warning("upkeep put off", code=error.code, reason=error.message)


async def raise_replay_floors(database: Database) -> None:
    after = ""
    while tried := await database.write(heads.raise_floors, after, SESSIONS_PER_SLICE):
        after = tried[-1]
        await trio.lowlevel.checkpoint()


async def forget_expired_credentials(database: Database) -> None:
    while await database.write(access.forget_expired, now_ms(), ROWS_PER_SLICE):
        await trio.lowlevel.checkpoint()
