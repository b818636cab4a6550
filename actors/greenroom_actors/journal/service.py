"""The journal as an outside worker uses it: each call is a transaction of its own."""

import trio

from greenroom_storage.database import Database
from greenroom_storage.records.journal import RecoveryBlock
from greenroom_storage.records.resources import Resource

from ..paging import check_limit
from . import commits, restore, snapshots, writers
from .documents import (
    Commit,
    CommitReceipt,
    Lease,
    PublishedSnapshot,
    RecoveryBlocked,
    Restored,
    SnapshotPages,
    TransactionPage,
    WriterSealed,
)
from .writers import Writer


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def acquire(self, writer: Writer, lease_ms: int) -> Lease:
        return await self._database.write(writers.acquire, writer, lease_ms)

    async def renew(self, writer: Writer, lease_ms: int) -> Lease:
        return await self._database.write(writers.renew, writer, lease_ms)

    async def seal(self, writer: Writer) -> WriterSealed:
        return await self._database.write(writers.seal, writer)

    async def block_recovery(
        self, writer: Writer, status: RecoveryBlock, detail_code: str
    ) -> RecoveryBlocked:
        return await self._database.write(writers.block_recovery, writer, status, detail_code)

    async def commit(self, writer: Writer, request: Commit) -> CommitReceipt:
        return await self._database.write(
            commits.commit, await trio.to_thread.run_sync(commits.check, writer, request)
        )

    async def restore(self, writer: Writer, with_snapshot: bool) -> Restored:
        return await self._database.read(restore.restore, writer, with_snapshot)

    async def transactions(self, writer: Writer, after: int, limit: int) -> TransactionPage:
        return await restore.read_transactions(self._database, writer, after, limit)

    async def resource(self, writer: Writer, resource_id: str) -> Resource:
        return await self._database.read(restore.read_resource, writer, resource_id)

    async def publish_snapshot(
        self, writer: Writer, snapshot_id: str, expected: snapshots.Expected
    ) -> PublishedSnapshot:
        return await snapshots.publish(self._database, writer, snapshot_id, expected)

    async def snapshot(self, writer: Writer, snapshot_id: str) -> PublishedSnapshot:
        return snapshots.describe(writer.key, await self._database.read(snapshots.find, writer, snapshot_id))

    async def snapshot_pages(self, writer: Writer, snapshot_id: str, after: int, limit: int) -> SnapshotPages:
        check_limit(limit)
        return await snapshots.read_pages(self._database, writer, snapshot_id, after, limit)
