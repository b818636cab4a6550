"""The projection."""

from ..records.items import Chunk, Item, Milestone
from ..table import Index, Table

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
