"""What agents remember."""

from ..records.memories import Memory
from ..table import Table

MEMORIES = Table("memories", Memory, "session_id, number", append_only=True, collected=True)
