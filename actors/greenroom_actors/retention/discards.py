"""Frees what lost its owner or never got one: superseded bodies, abandoned uploads, unfinished snapshots.

The Session may be alive. Whether something is in use is decided under the locks that its writers take.
"""

import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import discards, journal, leases, occupants, outputs, resources
from greenroom_storage.records.outputs import slot_of
from greenroom_storage.records.retention import Discard

from ..diagnostics import logger

PER_READ = 32
PINS_PER_SLICE = 256


async def free_due(database: Database, blobs: Blobs, now: int, retry_ms: int) -> None:
    while due := await database.read(discards.due, now, PER_READ):
        for discard in due:
            await trio.lowlevel.checkpoint()
            session_id, kind, name = discard.session_id, discard.kind, discard.name
            try:
                if await database.write(_free, discard, retry_ms):
                    await trio.to_thread.run_sync(blobs.delete, (session_id, name), abandon_on_cancel=True)
                    await database.write(discards.remove, session_id, kind, name)
            except Exception as error:  # it must not stay at the head of the queue
                logger.warning("discard put off", session=session_id, kind=kind, reason=repr(error))
                await database.write(discards.add, session_id, kind, [name], retry_ms)


async def _free(tx: Transaction, discard: Discard, retry_ms: int) -> bool:
    """Free it, forget it or put it off. True if it is a blob that can never get an owner."""
    session_id, kind, name = discard.session_id, discard.kind, discard.name
    await leases.lock(tx, session_id)
    locked = await journal.lock_head(tx, session_id)
    if await discards.get(tx, session_id, kind, name) != discard:  # done, or begun again
        return False
    protected = locked is not None and locked.head.recovery_block is not None
    if protected or await occupants.is_frozen(tx, session_id) or await leases.cover(tx, session_id):
        await discards.add(tx, session_id, kind, [name], retry_ms)
        return False
    match kind:
        case "resource":
            await resources.delete_unreferenced(tx, session_id, name)
        case "snapshot":
            landed = await journal.snapshot(tx, session_id, name)
            if not landed and await resources.release_slice(
                tx, session_id, "native_snapshot", PINS_PER_SLICE, name
            ):
                return False  # still due, for its next slice
        case "upload":
            publication_id, stream, ordinal = slot_of(name)
            taken = await outputs.segments(tx, session_id, publication_id, stream, ordinal, ordinal)
            if not any(segment.blob_key[1] == name for segment in taken):
                await discards.add(tx, session_id, kind, [name], retry_ms)
                # While its publication is open, a retry could put the same bytes under the same name.
                publication = await outputs.publication(tx, session_id, publication_id)
                return publication is None or publication.state != "open"
    await discards.remove(tx, session_id, kind, name)
    return False
