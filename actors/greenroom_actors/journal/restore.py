"""Reading the journal back. Only its live writer may, and every byte is checked against its digest."""

import trio

from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Corrupt, NotFound
from greenroom_storage.queries import journal, resources
from greenroom_storage.records.resources import Resource
from greenroom_storage.values import digest_of

from ..paging import check_limit
from . import lines, snapshots
from .documents import Restored, TransactionPage
from .writers import Writer, lock_as, position_of


async def restore(tx: Transaction, writer: Writer, with_snapshot: bool) -> Restored:
    head = (await lock_as(tx, writer)).head
    snapshot = await journal.widest_snapshot(tx, head.session_id) if with_snapshot else None
    return Restored(
        **position_of(head),
        state="ACTIVE",
        recovery_status=head.recovery_block or "READY",
        recovery_detail_code=head.recovery_detail_code,
        latest_checkpoint_resource_id=head.checkpoint_id,
        native_snapshot=snapshots.describe(writer.key, snapshot) if snapshot else None,
    )


async def read_transactions(database: Database, writer: Writer, after: int, limit: int) -> TransactionPage:
    check_limit(limit)
    head = (await database.read(lock_as, writer)).head
    revisions = await database.read(journal.page, head.session_id, after, head.revision, limit)
    transactions = await trio.to_thread.run_sync(
        lines.verified, revisions, range(after + 1, head.revision + 1)
    )
    return TransactionPage(transactions, after + len(transactions), after + len(transactions) < head.revision)


async def read_resource(tx: Transaction, writer: Writer, resource_id: str) -> Resource:
    await lock_as(tx, writer)
    if (
        resource := (await resources.by_ids(tx, writer.key.session_id, [resource_id])).get(resource_id)
    ) is None:
        raise NotFound("managed_session_resource_not_found", "This Session has no such resource.")
    if digest_of(resource.body) != resource.digest:
        raise Corrupt("managed_session_journal_corrupt", "The resource is damaged. Restore a backup.")
    return resource
