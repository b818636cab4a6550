"""The collectors' queues, read leases, and the occupants of exclusive Workspaces."""

from ..records.retention import Discard, Occupant, ReadLease, Retirement
from ..table import Index, Table

HIDDEN = "stage = 'hidden'"
WAITING = "stage = 'retired' AND protected = FALSE"
COLLECTING = "stage = 'collecting'"
PENDING = "stage <> 'collected'"
BEGUN = "position IS NOT NULL"
HOLDER = "holder = TRUE"

RETIREMENTS = Table(
    "retirements",
    Retirement,
    "session_id",
    Index("retirements_hidden", "deleted_at, session_id", HIDDEN),
    Index("retirements_waiting", "deleted_at, session_id", WAITING),
    Index("retirements_collecting", "deleted_at, session_id", COLLECTING),
    Index("retirements_pending", "deleted_at, session_id", PENDING),
    Index("retirements_begun", "position", BEGUN, unique=True),
)
READ_LEASES = Table(
    "read_leases", ReadLease, "session_id, id", Index("read_leases_by_expiry", "expires_at"), transient=True
)
DISCARDS = Table(
    "discards", Discard, "session_id, kind, name", Index("discards_by_due", "due_at"), collected=True
)
OCCUPANTS = Table(
    "occupants",
    Occupant,
    "workspace_id, session_id",
    Index("occupants_holder", "workspace_id", HOLDER, unique=True),
)
