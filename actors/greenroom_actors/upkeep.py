"""Periodic work over the whole node, always in bounded slices."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from greenroom_storage.blobs import Blobs, remove_tree
from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import access, heads, outputs, sessions
from greenroom_storage.values import now_ms

from .diagnostics import logger
from .options import Options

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


async def collect_deleted_sessions(database: Database, blobs: Blobs, options: Options) -> None:
    """Free what deleted Sessions hold once their grace period is over. Safe to cut short and repeat."""
    before = now_ms() - int(options.deletion_grace * 1000)
    after = (0, "")
    while due := await database.read(sessions.due_for_collection, before, after, SESSIONS_PER_SLICE):
        after = due[-1]
        for _, session_id in due:
            try:
                await _collect(database, blobs, options, session_id)
            except OSError as error:
                logger.warning("collection put off", session=session_id, reason=str(error))


async def _collect(database: Database, blobs: Blobs, options: Options, session_id: str) -> None:
    try:
        await trio.to_thread.run_sync(remove_tree, options.session_dir(session_id))
    except OSError as error:  # a command can leave files that are not ours to remove
        logger.warning("files left behind", session=session_id, reason=str(error))
    await trio.to_thread.run_sync(blobs.delete_session, session_id)
    await database.write(heads.abandon_projection, session_id)
    while not await database.write(_collect_slice, session_id):
        await trio.lowlevel.checkpoint()


async def _collect_slice(tx: Transaction, session_id: str) -> bool:
    if done := await sessions.collect_slice(tx, session_id, ROWS_PER_SLICE):
        await outputs.refund_session(tx, session_id)
    return done
