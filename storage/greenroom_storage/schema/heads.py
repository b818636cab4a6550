"""Where each Session's log stands, and who owns it."""

from ..records.heads import Head
from ..table import Check, Index, Table

UNFINISHED = (
    "(active_sequence IS NOT NULL OR last_sequence > covered_sequence OR queued OR failed) AND NOT frozen"
)
FLOOR_CAN_RISE = (
    "replay_floor < covered_sequence AND (active_sequence IS NULL OR replay_floor < active_sequence - 1)"
    " AND NOT frozen"
)

HEADS = Table(
    "heads",
    Head,
    "session_id",
    Index("heads_unfinished", "session_id", UNFINISHED),
    Index("heads_floor_can_rise", "session_id", FLOOR_CAN_RISE),
    Check("heads_in_order", "covered_sequence <= last_sequence AND replay_floor <= last_sequence"),
    append_only=True,
)
