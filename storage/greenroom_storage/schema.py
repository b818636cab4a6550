"""The one schema declaration, for both databases. Columns come from the records."""

from typing import Any

from .records import Record
from .records.access import Credential, Grant
from .records.events import EventRow
from .records.items import Chunk, Item, Milestone
from .records.journal import JournalHead, PageDigest, Revision, Snapshot
from .records.outputs import Artifact, ProducerOperation, Publication, Segment, ToolResult, Usage
from .records.resources import Reference, Resource
from .records.sessions import Action, Head, Operation, Session, Turn
from .table import Index, Table

FORMAT_VERSION = 1


class Format(Record, frozen=True):
    version: int


# A query must repeat a partial index's condition word for word to use it.
UNFINISHED = "active_sequence IS NOT NULL OR last_sequence > covered_sequence"
FLOOR_CAN_RISE = (
    "replay_floor < covered_sequence AND (active_sequence IS NULL OR replay_floor < active_sequence - 1)"
)
LISTED = "deleted_at IS NULL"
UNCOLLECTED = "deleted_at IS NOT NULL AND collected = FALSE"
UNDELIVERED = "delivered = FALSE"

FORMAT = Table("greenroom_format", Format, "version")

SESSIONS = Table(
    "sessions",
    Session,
    "id",
    Index("sessions_by_tenant", "tenant, created_at, id", LISTED),
    Index("sessions_by_audience", "tenant, audience, created_at, id", LISTED),
    Index("sessions_uncollected", "deleted_at, id", UNCOLLECTED),
)
HEADS = Table(
    "heads",
    Head,
    "session_id",
    Index("heads_unfinished", "session_id", UNFINISHED),
    Index("heads_floor_can_rise", "session_id", FLOOR_CAN_RISE),
    append_only=True,
)
TURNS = Table(
    "turns",
    Turn,
    "session_id, id",
    Index("turns_by_admission", "session_id, accepted_sequence", unique=True),
)
OPERATIONS = Table(
    "operations",
    Operation,
    "id",
    Index("operations_by_key", "tenant, actor, type, idempotency_key", unique=True),
    append_only=True,
)
ACTIONS = Table("actions", Action, "session_id, id", collected=True)
EVENTS = Table("events", EventRow, "session_id, last_sequence", append_only=True, collected=True)

ITEMS = Table(
    "items",
    Item,
    "session_id, id",
    Index("items_in_order", "session_id, first_sequence, id"),
    Index("items_in_progress", "session_id, turn_id", "status = 'in_progress'"),
    collected=True,
)
CHUNKS = Table("chunks", Chunk, "session_id, item_id, first_sequence", append_only=True, collected=True)
MILESTONES = Table("milestones", Milestone, "session_id, turn_id, type", collected=True)

PUBLICATIONS = Table(
    "publications",
    Publication,
    "session_id, id",
    Index("publications_by_call", "session_id, execution_call_id", unique=True),
    Index("publications_by_item", "session_id, item_id", unique=True),
    Index("publications_undelivered", "session_id", UNDELIVERED),
    collected=True,
)
SEGMENTS = Table(
    "segments", Segment, "session_id, publication_id, stream, ordinal", append_only=True, collected=True
)
PRODUCER_OPERATIONS = Table(
    "producer_operations",
    ProducerOperation,
    "session_id, publication_id, id",
    append_only=True,
    collected=True,
)
USAGE = Table("output_usage", Usage, "tenant, session_id")
TOOL_RESULTS = Table("tool_results", ToolResult, "session_id, item_id", append_only=True, collected=True)
ARTIFACTS = Table(
    "artifacts",
    Artifact,
    "session_id, id",
    Index("artifacts_in_order", "session_id, sequence, stream"),
    append_only=True,
    collected=True,
)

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

REFERENCES = Table(
    "resource_references",
    Reference,
    "session_id, owner_kind, owner_key, resource_id",
    Index("references_by_resource", "session_id, resource_id"),
    collected=True,
)
RESOURCES = Table("resources", Resource, "session_id, id", collected=True)

CREDENTIALS = Table(
    "credentials",
    Credential,
    "id",
    Index("credentials_by_digest", "digest", unique=True),
    Index("credentials_by_kind", "kind, created_at"),
    Index("credentials_by_expiry", "expires_at", "expires_at IS NOT NULL"),
)
GRANTS = Table("grants", Grant, "tenant, actor, workspace_id")

TABLES: dict[type[Record], Table[Any]] = {
    table.record: table for table in list(globals().values()) if isinstance(table, Table)
}
