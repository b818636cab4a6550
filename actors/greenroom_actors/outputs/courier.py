"""Delivers the results that no running Turn will: a worker's, and those whose producer is gone.

Whatever a lost producer had stored becomes a partial result. While nothing is undelivered, it makes no query.
"""

from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import GreenroomError, NotFound
from greenroom_storage.queries import journal, outputs
from greenroom_storage.records.outputs import STREAMS, Publication

from ..diagnostics import logger
from ..sessions.commands import Deliver
from ..sessions.registry import Registry
from . import grants, results
from .documents import CaptureReport, ExecutionResult, Outcome
from .publications import Publications

INTERVAL = 1.0

_LOST = ExecutionResult("error", CaptureReport("partial", "producer_lost"))


class Courier:
    def __init__(self, database: Database, publications: Publications, registry: Registry) -> None:
        self._database = database
        self._publications = publications
        self._registry = registry
        self._changed = trio.Event()
        publications.on_change = lambda: self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            self._changed = trio.Event()
            with trio.move_on_after(INTERVAL if await self._make_round() else float("inf")):
                await self._changed.wait()

    async def _make_round(self) -> bool:
        """Whether there was anything undelivered."""
        try:
            pending = await self._database.read(outputs.undelivered)
        except GreenroomError:
            return True
        for session_id, publication_id, ended in pending:
            try:
                if ended:
                    await self._deliver(session_id, publication_id)
            except GreenroomError as error:
                logger.warning("delivery put off", session=session_id, code=error.code, reason=error.message)
        return bool(pending)

    async def _deliver(self, session_id: str, publication_id: str) -> None:
        publication = await self._database.write(_close, session_id, publication_id)
        if publication is None or publication.delivered:
            return
        if publication.outcome is None:
            outcome = Outcome(
                _LOST, {stream: await self._publications.rehash(publication, stream) for stream in STREAMS}
            )
        else:
            outcome = grants.decode_outcome(publication.outcome)
        try:
            await self._registry.ask(
                session_id, Deliver(await results.prepare(self._publications, publication, outcome))
            )
        except NotFound:  # deleted, so there is nobody to tell
            await self._database.write(outputs.mark_delivered, session_id, publication_id)


async def _close(tx: Transaction, session_id: str, publication_id: str) -> Publication | None:
    await journal.lock_head(tx, session_id)
    publication = await outputs.publication(tx, session_id, publication_id)
    return await grants.fence_locked(tx, publication) if publication else None
