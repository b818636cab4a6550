"""Read leases, which keep the collectors of every node off what is being read.

One task renews all of a node's leases. Those of a node that died run out by themselves.
"""

from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import leases
from greenroom_storage.queries.leases import Key
from greenroom_storage.values import new_id

from ..diagnostics import logger
from ..sessions.lifecycle import session_not_found

DURATION_MS = 120_000
RENEW_EVERY = 30.0


class ReadLeases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: set[Key] = set()
        self._returned: list[Key] = []
        self._wakeup = trio.Event()

    async def take(self, session_id: str) -> Key:
        key = session_id, new_id("lease")
        if not await self._database.write(leases.take, key, DURATION_MS):
            raise session_not_found()
        self._held.add(key)
        return key

    def give_back(self, key: Key) -> None:
        self._held.discard(key)
        self._returned.append(key)
        self._wakeup.set()

    async def run(self) -> NoReturn:
        renew_at = trio.current_time() + RENEW_EVERY
        while True:
            with trio.move_on_at(renew_at):
                await self._wakeup.wait()
            self._wakeup = trio.Event()
            try:
                if trio.current_time() >= renew_at:
                    renew_at = trio.current_time() + RENEW_EVERY
                    if self._held:
                        await self._database.write(leases.renew, list(self._held), DURATION_MS)
                await self.drop_returned()
            except GreenroomError as error:
                logger.warning("read leases not updated", code=error.code, reason=error.message)

    async def drop_returned(self) -> None:
        returned, self._returned = self._returned, []
        if returned:
            await self._database.write(leases.drop, returned)
