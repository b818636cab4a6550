"""What nodes know of each other. Empty on SQLite, which has one node."""

from ..records.cluster import Letter, Node
from ..table import Index, Table

NODES = Table("nodes", Node, "id", transient=True)
INBOX = Table(
    "inbox",
    Letter,
    "id",
    Index("inbox_by_recipient", "recipient, expires_at"),
    Index("inbox_by_expiry", "expires_at"),
    transient=True,
)
