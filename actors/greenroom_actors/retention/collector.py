"""Frees what a retired Session holds. Any step may be cut short, repeated, or taken by two nodes at once.

Only `begin` decides. Nobody takes a read lease on a deleted Session, so the rest needs no claim.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from greenroom_storage.blobs import Blobs
from greenroom_storage.database import Database, save
from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import heads, leases, occupants, outputs, retirements, tombstones
from greenroom_storage.records.journal import JournalHead

from ..journal import writers
from . import holds

T = TypeVar("T")


async def begin(tx: Transaction, session_id: str, through: int) -> None:
    await leases.lock(tx, session_id)
    retirement = await retirements.get(tx, session_id)
    if retirement and retirement.stage == "retired" and not await holds.blockers(tx, retirement, through):
        position = await retirements.next_position(tx)
        await save(tx, [replace(retirement, stage="collecting", position=position)])
        await heads.abandon_projection(tx, session_id)


async def delete_rows(database: Database, session_id: str) -> bool:
    """Whether there were any."""
    found = False
    # Asked again at the end, since the indexer may have moved a row from one table to another.
    while tables := await database.read(tombstones.tables_with_rows, session_id):
        found = True
        for table in tables:
            delete = partial(tombstones.delete_slice, table=table, session_id=session_id)
            while await _step(database, session_id, delete):
                pass
    after: int | None = 0
    while after is not None:
        blank = partial(tombstones.blank_turns, session_id=session_id, after=after)
        after = await _step(database, session_id, blank)
    return found


async def delete_blobs(database: Database, blobs: Blobs, session_id: str) -> None:
    """The quota comes back only once the bytes are gone."""

    async def settle(tx: Transaction) -> None:
        head = (await writers.lock_any(tx, session_id)).head
        await save(tx, [JournalHead(session_id, writer_generation=head.writer_generation, barred="retired")])
        await outputs.refund_session(tx, session_id)
        await tombstones.blank_session(tx, session_id)

    await trio.to_thread.run_sync(blobs.delete_session, session_id, abandon_on_cancel=True)
    await _step(database, session_id, settle)


async def _step(database: Database, session_id: str, query: Callable[[Transaction], Awaitable[T]]) -> T:
    """The lock makes collectors take turns, so that none takes another's rows for the end of a table."""

    async def locked(tx: Transaction) -> T:
        await leases.lock(tx, session_id)
        if await occupants.is_frozen(tx, session_id):
            raise writers.session_frozen()
        return await query(tx)

    await trio.lowlevel.checkpoint()
    return await database.write(locked)
