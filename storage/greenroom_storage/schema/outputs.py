"""Tool output."""

from ..records.outputs import Artifact, ProducerOperation, Publication, Segment, ToolResult, Usage
from ..table import Index, Table

UNDELIVERED = "delivered = FALSE"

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
    Index("artifacts_by_publication", "session_id, publication_id, stream", unique=True),
    Index("artifacts_in_order", "session_id, sequence, stream"),
    append_only=True,
    collected=True,
)
