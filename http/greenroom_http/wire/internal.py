"""Request bodies of the internal routes. The documents in them belong to the journal and to publication."""

from typing import Annotated, Literal

from msgspec import Meta

from greenroom_actors.journal.documents import Counter, Digest, Document, Id, SessionKey, Token
from greenroom_actors.outputs.documents import Protocol, PublicationBinding
from greenroom_storage.records.journal import RecoveryBlock

LeaseMillis = Annotated[int, Meta(ge=1000, le=300_000)]


class AcquireWriter(Document, frozen=True, kw_only=True):
    workspace_id: str | None = None
    writer_id: Id
    lease_millis: LeaseMillis


class AsWriter(Document, frozen=True, kw_only=True):
    workspace_id: str | None = None
    writer_id: Id
    writer_generation: Counter


class RenewWriter(AsWriter, frozen=True, kw_only=True):
    lease_millis: LeaseMillis


class BlockRecovery(AsWriter, frozen=True, kw_only=True):
    recovery_status: RecoveryBlock
    recovery_detail_code: Annotated[str, Meta(min_length=1, max_length=128)]


class PublishSnapshot(AsWriter, frozen=True, kw_only=True):
    snapshot_id: Token
    expected_journal_revision: Counter
    expected_committed_sequence: Counter
    expected_last_commit_digest: Digest | None = None


class GrantOwner(Document, frozen=True):
    writer_id: Id
    writer_generation: Counter


class GrantRequest(Document, frozen=True):
    """`reserve` takes `binding` and `captureBytes`; `renew` and `fence` take `publicationId`."""

    publication: Protocol
    operation: Literal["reserve", "renew", "fence"]
    session_key: SessionKey
    owner: GrantOwner
    binding: PublicationBinding | None = None
    capture_bytes: Annotated[int, Meta(ge=1, le=2**41)] | None = None
    publication_id: Token | None = None


class Dispatch(Document, frozen=True):
    execution_call_id: Id
    args_digest: Digest
