"""Resources and their references."""

from ..records.resources import Reference, Resource
from ..table import Index, Table

REFERENCES = Table(
    "resource_references",
    Reference,
    "session_id, owner_kind, owner_key, resource_id",
    Index("references_by_resource", "session_id, resource_id"),
    collected=True,
)
RESOURCES = Table("resources", Resource, "session_id, id", collected=True)
