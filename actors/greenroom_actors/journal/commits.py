"""Appending to the journal: check outside the lock, then replay or append under it."""

import msgspec
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict
from greenroom_storage.queries import journal, resources
from greenroom_storage.queries.journal import LockedHead
from greenroom_storage.records import Record
from greenroom_storage.records.journal import JournalHead, Revision
from greenroom_storage.records.resources import Reference, Resource
from greenroom_storage.values import digest_of

from . import activation, lines, writers
from .documents import Attachment, Commit, CommitReceipt, Marker, Ref
from .writers import Writer

CHECKPOINT = "managed-checkpoint"
SNAPSHOT = "managed-native-journal-snapshot"
MAX_RESOURCES = 1024
MAX_RESOURCE = 64 * 2**10
MAX_INLINE = 8 * 2**20


class Checked(msgspec.Struct, frozen=True):
    writer: Writer
    request: Commit
    events: list[lines.JournalEvent]
    request_digest: str


def check(writer: Writer, request: Commit) -> Checked:
    """All that needs no database. It can take a while for a large transaction."""
    events = lines.parse(writer.key, request)
    if request.record_count != len(events) + 1:
        raise lines.malformed("recordCount must be eventCount + 1")
    sizes = [len(attachment.bytes_base64 or b"") for attachment in request.resources]
    if len(sizes) > MAX_RESOURCES or max(sizes, default=0) > MAX_RESOURCE or sum(sizes) > MAX_INLINE:
        raise lines.too_large(f"{MAX_RESOURCES} resources of 64 KiB each, and 8 MiB of them in all")
    kinds = {attachment.resource_id: attachment.kind for attachment in request.resources}
    if len(kinds) < len(sizes):
        raise lines.malformed("a resource is listed twice")
    for attachment in request.resources:
        _check_attachment(attachment)
    if (checkpoint := request.latest_checkpoint_resource_id) and kinds.get(checkpoint) != CHECKPOINT:
        raise lines.malformed(f"latestCheckpointResourceId must name a {CHECKPOINT} that this commit lists")
    return Checked(writer, request, events, digest_of(msgspec.json.encode((writer, request))))


def _check_attachment(attachment: Attachment) -> None:
    body = attachment.bytes_base64
    if body is not None and (len(body), digest_of(body)) != (attachment.byte_length, attachment.digest):
        raise lines.malformed(f"the bytes of {attachment.resource_id} do not match its length and digest")
    # The server names its own resources `kind:digest`, and nobody may get there first with other bytes.
    squats = (
        ":" in attachment.resource_id and attachment.resource_id != f"{attachment.kind}:{attachment.digest}"
    )
    if squats or attachment.kind.startswith(SNAPSHOT):
        raise lines.malformed(f"the id or kind of {attachment.resource_id} is reserved")


async def commit(tx: Transaction, checked: Checked, locked: LockedHead | None = None) -> CommitReceipt:
    """An identical retry gets the first receipt, even after its lease has ended."""
    request, session_id = checked.request, checked.writer.key.session_id
    locked = locked or await writers.lock(tx, checked.writer.key)
    if earlier := await journal.by_command(tx, session_id, request.operation, request.command_id):
        if earlier.request_digest != checked.request_digest:
            raise Conflict(
                "managed_session_idempotency_conflict", "This command was committed with other content."
            )
        return _receipt(earlier, replayed=True)
    writers.require(locked, checked.writer)
    head = locked.head
    writers.require_unblocked(head)
    _check_position(head, request)
    revision = Revision(
        session_id=session_id,
        revision=head.revision + 1,
        writer_generation=head.writer_generation,
        request_digest=checked.request_digest,
        **{name: getattr(request, name) for name in Marker.__struct_fields__},
        commit_digest=request.commit_digest,
        activation_epoch=request.activation_epoch,
        checkpoint_id=request.latest_checkpoint_resource_id,
        record_digest=request.record_digest,
        size=len(request.record_bytes_base64),
        resources=msgspec.json.encode([_ref(attachment) for attachment in request.resources]),
        lines=request.record_bytes_base64,
    )
    head = replace(
        head,
        revision=revision.revision,
        committed_sequence=revision.last_sequence,
        last_commit_digest=revision.commit_digest,
        activation_epoch=revision.activation_epoch,
        checkpoint_id=revision.checkpoint_id or head.checkpoint_id,
    )
    head = activation.after_commit(head, activation.last_in(checked.events))
    await save(tx, [*await _resource_records(tx, revision, request.resources), revision, head])
    return _receipt(revision, replayed=False)


def _check_position(head: JournalHead, request: Commit) -> None:
    expected = (
        request.expected_journal_revision,
        request.expected_committed_sequence,
        request.previous_commit_digest,
    )
    if expected != (head.revision, head.committed_sequence, head.last_commit_digest):
        raise head_conflict(head)
    if (request.event_count == 0) != (head.revision == 0):
        raise lines.malformed(f"a journal starts with {lines.GENESIS}, and only once")
    if request.first_sequence != (head.committed_sequence + 1 if request.event_count else 0):
        raise lines.malformed("firstSequence must follow the committed sequence")
    if request.activation_epoch < head.activation_epoch:
        raise Conflict(
            "managed_session_activation_conflict", f"The activation epoch is {head.activation_epoch} by now."
        )


def head_conflict(head: JournalHead) -> Conflict:
    return Conflict(
        "managed_session_head_conflict", f"The journal is at revision {head.revision}. Restore, then retry."
    )


async def _resource_records(
    tx: Transaction, revision: Revision, attachments: tuple[Attachment, ...]
) -> list[Record]:
    session_id = revision.session_id
    stored = await resources.by_ids(tx, session_id, [a.resource_id for a in attachments], body=False)
    records: list[Record] = []
    for attachment in attachments:
        name, body = attachment.resource_id, attachment.bytes_base64
        if name in stored:
            if Ref.to(stored[name]) != _ref(attachment):
                raise Conflict("managed_session_resource_conflict", f"{name} is stored with other content.")
        elif body is None:
            raise Conflict("managed_session_resource_missing", f"{name} is not stored. Send its bytes.")
        else:
            records.append(Resource(session_id, name, attachment.kind, attachment.digest, len(body), body))
        records.append(Reference(session_id, "journal", str(revision.revision), name))
    return records


def _ref(attachment: Attachment) -> Ref:
    return Ref(attachment.resource_id, attachment.kind, attachment.byte_length, attachment.digest)


def _receipt(revision: Revision, *, replayed: bool) -> CommitReceipt:
    return CommitReceipt(
        journal_revision=revision.revision,
        transaction_id=revision.transaction_id,
        command_id=revision.command_id,
        operation=revision.operation,
        first_sequence=revision.first_sequence,
        last_sequence=revision.last_sequence,
        committed_sequence=revision.last_sequence,
        commit_digest=revision.commit_digest,
        replayed=replayed,
    )
