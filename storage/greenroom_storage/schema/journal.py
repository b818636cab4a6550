"""The private journal."""

from ..records.journal import JournalHead, PageDigest, Revision, Snapshot
from ..table import Index, Table

JOURNAL_HEADS = Table("journal_heads", JournalHead, "session_id")  # stays, to refuse writers for good
JOURNAL = Table(
    "journal",
    Revision,
    "session_id, revision",
    Index("journal_by_command", "session_id, operation, command_id", unique=True),
    Index("journal_by_sequence", "session_id, last_sequence"),
    append_only=True,
    collected=True,
)
SNAPSHOTS = Table(
    "snapshots",
    Snapshot,
    "session_id, id",
    Index("snapshots_by_revision", "session_id, revision, id"),
    append_only=True,
    collected=True,
)
PAGE_DIGESTS = Table("page_digests", PageDigest, "session_id, revision", collected=True)
