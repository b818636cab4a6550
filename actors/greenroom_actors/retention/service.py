"""The node's retention tasks. Each takes its work from a queue, so an idle pass is one statement."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import leases, retirements
from greenroom_storage.records.sessions import Session, Turn

from .. import upkeep
from ..diagnostics import logger
from ..sessions.context import Context
from ..supervision.supervisor import Supervisor
from . import collector, discards, folders, retirer

MIN_INTERVAL = 1.0
PER_READ = 64
ERASE_REST = 10  # erasing reads the whole of a SQLite file, so it rests this many times as long as it took
MAX_REST = 600.0


class Retention:
    def __init__(self, context: Context, blobs: Blobs) -> None:
        self._context = context
        self._database = context.database
        self._blobs = blobs
        self.grace_ms = int(context.options.deletion_grace * 1000)
        self._interval = min(upkeep.SWEEP_INTERVAL, max(context.options.deletion_grace, MIN_INTERVAL))
        self._deleted = upkeep.Alarm()
        self._due = upkeep.Alarm()
        self._erase_at = 0.0
        context.listeners.add(self._notice)

    async def start(self, supervisor: Supervisor) -> None:
        """What an earlier run left is taken up at once."""
        due = await self._database.read(retirements.due, self.grace_ms)
        if due.to_retire or due.to_collect:
            self.hurry()
        every = partial(upkeep.every, self._interval)
        supervisor.start("retirer", partial(every, self.retire, self._deleted))
        supervisor.start("collector", partial(every, self.collect, self._due))
        if self._context.options.shared:
            follower = folders.Follower(self._database, self._context.options)
            supervisor.start("session folders", partial(every, follower.catch_up))

    def hurry(self) -> None:
        """Something that held a Session back has just gone."""
        self._deleted.ring()
        self._due.ring()

    def _notice(self, session: Session, turn: Turn | None) -> None:
        if session.status == "deleted":
            self._deleted.ring()

    async def retire(self) -> None:
        async def retire(session_id: str) -> None:
            await retirer.retire(self._database, self._context.post.ask, session_id)
            if not self.grace_ms:
                self._due.ring()

        if (due := await self._database.read(retirements.due, self.grace_ms)).to_retire:
            await self._each("hidden", due.now, retire)

    async def collect(self) -> None:
        database = self._database
        due = await database.read(retirements.due, self.grace_ms)
        if not due.to_collect:
            return
        while await database.write(leases.drop_expired, due.now, PER_READ):
            await trio.lowlevel.checkpoint()
        await discards.free_due(database, self._blobs, due.now, int(self._interval * 1000))
        through = due.now - self.grace_ms
        await self._each("waiting", through, lambda id: database.write(collector.begin, id, through))
        emptied: list[str] = []
        deleted = False

        async def empty(session_id: str) -> None:
            nonlocal deleted
            deleted |= await collector.delete_rows(database, session_id)
            await collector.delete_blobs(database, self._blobs, session_id)
            await folders.remove(self._context.options, session_id)
            emptied.append(session_id)

        await self._each("collecting", due.now, empty)
        if emptied or deleted:
            await self._erase(emptied)

    async def _erase(self, session_ids: list[str]) -> None:
        await trio.sleep_until(self._erase_at)
        started, failure = trio.current_time(), None
        try:
            await self._database.erase()
        except GreenroomError as error:
            logger.warning("erasure put off", code=error.code, reason=error.message)
            failure = error.message
        self._erase_at = trio.current_time() + min((trio.current_time() - started) * ERASE_REST, MAX_REST)
        for start in range(0, len(session_ids), PER_READ):
            some = session_ids[start : start + PER_READ]
            if failure:
                await self._database.write(retirements.note_failure, some, failure)
            else:
                await self._database.write(retirements.finish, some)

    async def _each(
        self, queue: retirements.Queue, through: int, work: Callable[[str], Awaitable[None]]
    ) -> None:
        """A Session that fails holds up no other, and keeps the reason for the administrator."""
        after = retirements.START
        while page := await self._database.read(retirements.page, queue, through, after, PER_READ):
            after = page[-1].deleted_at, page[-1].session_id
            for retirement in page:
                await trio.lowlevel.checkpoint()
                try:
                    await work(retirement.session_id)
                except Exception as error:
                    named = isinstance(error, GreenroomError)
                    failure = str(error) if named else "The server hit a fault. Its log has the traceback."
                    if failure != retirement.failure:
                        session_id = retirement.session_id
                        logger.warning(
                            "collection put off", session=session_id, reason=failure, exc_info=not named
                        )
                        await self._database.write(retirements.note_failure, [session_id], failure)
