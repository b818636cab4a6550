"""The journal as a Session's own actor writes it, from a Turn's first step or checkpoint to its end.

A Turn that only talks leaves no trace here. Once held, the journal cannot be taken away within the
epoch, so these writes cannot be refused and may share a transaction with the event log.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Corrupt
from greenroom_storage.queries import journal, resources
from greenroom_storage.records.sessions import Session
from greenroom_storage.values import digest_of, new_id

from . import activation, commits, lines, writers
from .documents import MAX_COUNTER, Attachment, CommitReceipt, Ref, SessionKey
from .writers import Writer

_NO_TOKEN = ""  # no token hashes to this, so no worker can pass for the owner


class Hold(msgspec.Struct, frozen=True):
    writer: Writer
    activation_id: str
    activation_epoch: int

    def activation(self, phase: str) -> tuple[str, dict[str, Any]]:
        payload = {"activationId": self.activation_id, "epoch": self.activation_epoch, "phase": phase}
        return activation.CHANGED, payload | {"workerId": self.writer.id, "expiresAt": MAX_COUNTER}


async def take(tx: Transaction, session: Session, epoch: int) -> Hold:
    """Acquire the journal and activate. Refused while a worker's lease is live."""
    key = SessionKey(tenant_id=session.tenant, workspace_id=session.workspace_id, session_id=session.id)
    writer = Writer(key, _NO_TOKEN, f"owner-{epoch}")
    lease = await writers.acquire(tx, writer, None, epoch)
    writer = msgspec.structs.replace(writer, generation=lease.writer_generation)
    if lease.journal_revision == 0:
        await append(tx, writer, lines.GENESIS, session.id, [])
    hold = Hold(writer, new_id("activation"), min(lease.activation_epoch + 1, MAX_COUNTER))
    events = [hold.activation("active")]
    await append(tx, writer, "activate", hold.activation_id, events, activation_epoch=hold.activation_epoch)
    return hold


async def take_over(tx: Transaction, session: Session, epoch: int) -> Hold | None:
    """Take the journal only if an earlier owner died holding it, or suspended its Turn."""
    locked = await journal.lock_head(tx, session.id)
    if locked is None or locked.head.owner_epoch is None:
        return None
    released = locked.head.sealed and locked.head.activation_phase != "suspended"
    return None if released else await take(tx, session, epoch)


async def suspend(tx: Transaction, hold: Hold) -> None:
    await append(tx, hold.writer, "suspendTurn", hold.activation_id, [hold.activation("suspended")])
    await writers.seal(tx, hold.writer)


async def release(tx: Transaction, hold: Hold, turn_id: str, status: str) -> None:
    events = [("turn.settled", {"turnId": turn_id, "status": status}), hold.activation("released")]
    await append(tx, hold.writer, "settleTurn", hold.activation_id, events)
    await writers.seal(tx, hold.writer)


async def recall(tx: Transaction, hold: Hold, operation: str, command_id: str) -> dict[str, Any] | None:
    """The payload of the one event that a command left, if it was ever committed."""
    key = hold.writer.key
    if (revision := await journal.by_command(tx, key.session_id, operation, command_id)) is None:
        return None
    (transaction,) = lines.verified([revision], range(revision.revision, revision.revision + 1))
    return lines.parse(key, transaction)[0].payload


async def resource(tx: Transaction, session_id: str, resource_id: str) -> bytes:
    found = (await resources.by_ids(tx, session_id, [resource_id])).get(resource_id)
    if found is None or digest_of(found.body) != found.digest:
        raise Corrupt("managed_session_journal_corrupt", f"{resource_id} is missing or damaged.")
    return found.body


async def prepare(
    tx: Transaction,
    writer: Writer,
    operation: str,
    command_id: str,
    events: Sequence[tuple[str, Any]],
    refs: Sequence[Ref] = (),
    **fields: Any,
) -> commits.Checked:
    """The next transaction. The resources that `refs` name must be stored already."""
    head = (await writers.lock(tx, writer.key)).head
    attachments = tuple(Attachment(*msgspec.structs.astuple(ref)) for ref in refs)
    return commits.check(
        writer,
        lines.compose(writer.key, head, operation, command_id, events, resources=attachments, **fields),
    )


async def append(
    tx: Transaction,
    writer: Writer,
    operation: str,
    command_id: str,
    events: Sequence[tuple[str, Any]],
    refs: Sequence[Ref] = (),
    **fields: Any,
) -> CommitReceipt:
    return await commits.commit(tx, await prepare(tx, writer, operation, command_id, events, refs, **fields))
