"""Sessions, their Turns and their event logs."""

from ..records.events import EventRow
from ..records.sessions import Action, Operation, QueuedInput, Session, Turn
from ..table import Index, Table

LISTED = "deleted_at IS NULL"
LISTED_CHILD = "parent_id IS NOT NULL AND deleted_at IS NULL"

SESSIONS = Table(
    "sessions",
    Session,
    "id",
    Index("sessions_by_tenant", "tenant, created_at, id", LISTED),
    Index("sessions_by_audience", "tenant, audience, created_at, id", LISTED),
    Index("sessions_by_parent", "parent_id, id", LISTED_CHILD),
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
QUEUE = Table("queued_inputs", QueuedInput, "session_id, turn_id", append_only=True, collected=True)
ACTIONS = Table(
    "actions", Action, "session_id, id", Index("actions_by_turn", "session_id, turn_id"), collected=True
)
EVENTS = Table("events", EventRow, "session_id, last_sequence", append_only=True, collected=True)
