"""What is sent to the journal and read from it."""

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from greenroom_storage.records.journal import RecoveryBlock
from greenroom_storage.records.resources import Resource

MAX_COUNTER = 2**53 - 2
MAX_ID = 512

Counter = Annotated[int, Meta(ge=0, le=MAX_COUNTER)]
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
Token = Annotated[str, Meta(pattern=r"^[a-z0-9_-]{1,128}$(?!\n)")]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]


def canonical(value: Any) -> bytes:
    return json.dumps(
        msgspec.to_builtins(value), sort_keys=True, separators=(",", ":"), ensure_ascii=False
    ).encode()


class Document(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class SessionKey(Document, frozen=True, kw_only=True):
    tenant_id: str
    workspace_id: str | None = None  # absent for a Session without a Workspace
    session_id: str


class Ref(Document, frozen=True):
    resource_id: Id
    kind: Token
    byte_length: Counter
    digest: Digest

    @classmethod
    def to(cls, resource: Resource) -> "Ref":
        return cls(resource.id, resource.kind, resource.size, resource.digest)


class Attachment(Ref, frozen=True):
    bytes_base64: bytes | None = None  # left out for a resource that is stored already


class Marker(Document, frozen=True, kw_only=True):
    """A transaction's last line. Its canonical JSON hashes to the commit digest."""

    transaction_id: Id
    operation: Id
    command_id: Id
    content_digest: Digest
    first_sequence: Counter
    last_sequence: Counter
    event_count: Counter
    events_digest: Digest | None = None
    previous_commit_digest: Digest | None = None


class JournalTransaction(Marker, frozen=True, kw_only=True):
    commit_digest: Digest | None = None
    activation_epoch: Counter
    latest_checkpoint_resource_id: Id | None = None
    record_bytes_base64: bytes
    record_digest: Digest


class Commit(JournalTransaction, frozen=True, kw_only=True):
    workspace_id: str | None = None
    writer_id: Id
    writer_generation: Counter
    expected_journal_revision: Counter
    expected_committed_sequence: Counter
    record_count: Counter
    resources: tuple[Attachment, ...] = ()


class CommitReceipt(Document, frozen=True, kw_only=True):
    journal_revision: int
    transaction_id: str
    command_id: str
    operation: str
    first_sequence: int
    last_sequence: int
    committed_sequence: int
    commit_digest: str | None = None
    replayed: bool


class StoredTransaction(JournalTransaction, frozen=True, kw_only=True):
    journal_revision: int
    writer_generation: int
    byte_length: int


class TransactionPage(Document, frozen=True):
    transactions: list[StoredTransaction]
    next_revision: int
    has_more: bool


class Position(Document, frozen=True, kw_only=True):
    writer_generation: int
    journal_revision: int
    committed_sequence: int
    last_commit_digest: str | None = None
    activation_epoch: int


class Lease(Position, frozen=True, kw_only=True):
    lease_until: int
    replayed: bool


class WriterSealed(Document, frozen=True):
    writer_generation: int
    state: Literal["SEALED"]
    replayed: bool


class RecoveryBlocked(Document, frozen=True):
    writer_generation: int
    recovery_status: RecoveryBlock
    recovery_detail_code: str
    replayed: bool


class NativeSnapshot(Document, frozen=True, kw_only=True):
    format: str
    tenant_id: str
    workspace_id: str | None = None
    session_id: str
    snapshot_id: str
    covered_journal_revision: int
    committed_sequence: int
    last_commit_digest: str | None = None
    activation_epoch: int
    latest_checkpoint_resource_id: str | None = None
    page_count: int
    resource_count: int
    last_page_digest: str


class PublishedSnapshot(Document, frozen=True):
    snapshot: NativeSnapshot
    manifest: Ref
    replayed: bool


class SnapshotPage(Document, frozen=True):
    journal_revision: int
    resource: Ref
    bytes_base64: bytes


class SnapshotPages(Document, frozen=True):
    pages: list[SnapshotPage]
    next_revision: int
    has_more: bool


class Restored(Position, frozen=True, kw_only=True):
    state: Literal["ACTIVE"]
    recovery_status: Literal["READY", RecoveryBlock]
    recovery_detail_code: str | None = None
    latest_checkpoint_resource_id: str | None = None
    native_snapshot: PublishedSnapshot | None = None
