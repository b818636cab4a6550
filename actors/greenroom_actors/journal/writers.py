"""Who may write a journal. Each takeover starts a generation, which fences all earlier writers.

A worker holds it by a lease on the database's clock. The Session's own actor holds it by its
owner epoch, so it has no second lease to renew.
"""

import hmac
from typing import Any

import msgspec
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, NotFound
from greenroom_storage.queries import journal
from greenroom_storage.queries.journal import LockedHead
from greenroom_storage.records.journal import JournalHead, RecoveryBlock

from .documents import MAX_COUNTER, Lease, RecoveryBlocked, SessionKey, WriterSealed


class Writer(msgspec.Struct, frozen=True):
    key: SessionKey
    token_digest: str
    id: str | None = None  # None on reads, which name the writer by its token alone
    generation: int | None = None

    def is_named_in(self, head: JournalHead) -> bool:
        return (
            hmac.compare_digest(self.token_digest, head.token_digest)
            and self.id in (None, head.writer_id)
            and self.generation in (None, head.writer_generation)
        )


def writer_conflict(message: str) -> Conflict:
    return Conflict("managed_session_writer_conflict", message)


def session_frozen() -> Conflict:
    return Conflict("session_frozen", "The Session is frozen until the release of its Workspace ends.")


def require_unblocked(head: JournalHead) -> None:
    if head.recovery_block:
        raise Conflict(
            "managed_session_recovery_blocked",
            f"A worker could not recover this Session's journal ({head.recovery_detail_code}), "
            "so no more tools can run in it. Start a new Session.",
        )


def is_held(locked: LockedHead) -> bool:
    head = locked.head
    return (
        not head.sealed and head.lease_until > locked.now and head.owner_epoch in (None, locked.session_epoch)
    )


async def lock(tx: Transaction, key: SessionKey) -> LockedHead:
    locked = await journal.lock_head(tx, key.session_id)
    if locked is None or (locked.tenant, locked.workspace_id) != (key.tenant_id, key.workspace_id):
        raise NotFound(
            "managed_session_not_found", "This tenant and Workspace have no such Session or journal."
        )
    # The head's own mark is read under its lock. The Session's status may be from just before that.
    if locked.retired or locked.head.barred == "retired":
        raise Conflict("tool_output_session_retired", "The Session has been deleted.")
    if locked.head.barred == "frozen":
        raise session_frozen()
    return locked


async def lock_any(tx: Transaction, session_id: str) -> LockedHead:
    """For the server's own decisions about a Session that exists, in whatever state."""
    await journal.create_head(tx, session_id)
    locked = await journal.lock_head(tx, session_id)
    assert locked is not None
    return locked


def require(locked: LockedHead, writer: Writer) -> None:
    if not (writer.is_named_in(locked.head) and is_held(locked)):
        raise writer_conflict("You are not the journal's live writer. Acquire it again, then restore.")


async def lock_as(tx: Transaction, writer: Writer) -> LockedHead:
    locked = await lock(tx, writer.key)
    require(locked, writer)
    return locked


async def acquire(
    tx: Transaction, writer: Writer, lease_ms: int | None, owner_epoch: int | None = None
) -> Lease:
    """With `owner_epoch` instead of `lease_ms`, the hold lasts as long as that epoch."""
    await journal.create_head(tx, writer.key.session_id)
    locked = await lock(tx, writer.key)
    head, until = locked.head, MAX_COUNTER if lease_ms is None else locked.now + lease_ms
    if owner_epoch not in (None, locked.session_epoch):
        raise writer_conflict("A newer owner has taken over this Session.")
    if is_held(locked):
        if not writer.is_named_in(head):
            raise writer_conflict(
                f"{head.writer_id} is writing this Session's journal. Wait until it is done."
            )
        return await _lease(tx, head, until, replayed=True)
    assert writer.id is not None
    head = replace(
        head,
        sealed=False,
        writer_id=writer.id,
        writer_generation=head.writer_generation + 1,
        token_digest=writer.token_digest,
        lease_until=0,
        owner_epoch=owner_epoch,
    )
    return await _lease(tx, head, until, replayed=False)


async def renew(tx: Transaction, writer: Writer, lease_ms: int) -> Lease:
    locked = await lock_as(tx, writer)
    return await _lease(tx, locked.head, locked.now + lease_ms, replayed=False)


async def seal(tx: Transaction, writer: Writer) -> WriterSealed:
    """Give the journal up. It works after the lease has run out, and again."""
    head = (await lock(tx, writer.key)).head
    if not writer.is_named_in(head):
        raise writer_conflict("Another writer has taken the journal over.")
    if not head.sealed:
        await save(tx, [replace(head, sealed=True)])
    return WriterSealed(head.writer_generation, "SEALED", replayed=head.sealed)


async def block_recovery(
    tx: Transaction, writer: Writer, status: RecoveryBlock, detail_code: str
) -> RecoveryBlocked:
    """For good: the journal can still be read, but not written."""
    head = (await lock_as(tx, writer)).head
    if head.recovery_block is None:
        await save(tx, [replace(head, recovery_block=status, recovery_detail_code=detail_code)])
    elif (head.recovery_block, head.recovery_detail_code) != (status, detail_code):
        raise Conflict("managed_session_recovery_conflict", "Recovery is blocked for another reason.")
    return RecoveryBlocked(head.writer_generation, status, detail_code, head.recovery_block is not None)


def position_of(head: JournalHead) -> dict[str, Any]:
    return {
        "writer_generation": head.writer_generation,
        "journal_revision": head.revision,
        "committed_sequence": head.committed_sequence,
        "last_commit_digest": head.last_commit_digest,
        "activation_epoch": head.activation_epoch,
    }


async def _lease(tx: Transaction, head: JournalHead, until: int, *, replayed: bool) -> Lease:
    head = replace(head, lease_until=max(head.lease_until, until))
    await save(tx, [head])
    return Lease(**position_of(head), lease_until=head.lease_until, replayed=replayed)
