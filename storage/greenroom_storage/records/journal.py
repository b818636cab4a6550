"""The private journal: the truth about what an agent may do next."""

from typing import Literal

from . import Record

RecoveryBlock = Literal["BLOCKED_RESOURCE", "BLOCKED_WORKSPACE", "BLOCKED_EXECUTION"]


class JournalHead(Record, frozen=True):
    """Who may write, where the chain ends, and a cache of the last activation."""

    session_id: str
    sealed: bool = True
    writer_id: str = ""
    writer_generation: int = 0
    token_digest: str = ""
    lease_until: int = 0
    owner_epoch: int | None = None  # set while the Session's own actor writes: its epoch is then the lease
    revision: int = 0
    committed_sequence: int = 0
    last_commit_digest: str | None = None
    activation_epoch: int = 0
    checkpoint_id: str | None = None
    activation_id: str | None = None
    activation_phase: str | None = None
    activation_event_epoch: int | None = None
    activation_expires_at: int | None = None
    activation_revision: int | None = None  # the stamp: the cache holds only if this equals `revision`
    recovery_block: RecoveryBlock | None = None  # a writer found that it cannot go on safely
    recovery_detail_code: str | None = None
    barred: Literal["frozen", "retired"] | None = None  # why nobody may write


class Revision(Record, frozen=True):
    """One committed transaction, with its lines as they were sent."""

    session_id: str
    revision: int
    writer_generation: int
    request_digest: str  # of the writer and all it sent, to tell a retry from a conflict
    transaction_id: str
    operation: str
    command_id: str
    content_digest: str
    first_sequence: int
    last_sequence: int
    event_count: int
    events_digest: str | None
    previous_commit_digest: str | None
    commit_digest: str | None
    activation_epoch: int
    checkpoint_id: str | None
    record_digest: str
    size: int
    resources: bytes  # JSON: refs
    lines: bytes


class Snapshot(Record, frozen=True):
    """Names the journal's first `revision` revisions. Its pages are generated from them."""

    session_id: str
    id: str
    revision: int
    committed_sequence: int
    last_commit_digest: str | None
    activation_epoch: int
    checkpoint_id: str | None
    resource_count: int
    last_page_digest: str


class PageDigest(Record, frozen=True):
    """A link of the snapshot page chain, so that reading can start anywhere. All snapshots share it."""

    session_id: str
    revision: int
    digest: str
