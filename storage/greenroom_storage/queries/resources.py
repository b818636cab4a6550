"""Resources and their references."""

from ..drivers import Transaction
from ..records.resources import OwnerKind, Resource
from ..schema.resources import REFERENCES, RESOURCES
from .lookup import look_up


async def by_ids(
    tx: Transaction, session_id: str, resource_ids: list[str], *, body: bool = True
) -> dict[str, Resource]:
    """Without `body`, only what describes them."""
    columns = RESOURCES.columns if body else RESOURCES.columns.removesuffix("body") + "''"
    rows = await look_up(tx, f"SELECT {columns} FROM resources", "id", session_id, resource_ids)
    return {found.id: found for found in RESOURCES.decode(rows)}


async def release_slice(tx: Transaction, session_id: str, owner_kind: OwnerKind, limit: int) -> bool:
    """Drop some references of one kind, and the resources that only they kept. False if none were left."""
    sql = REFERENCES.delete_some("owner_kind = $3", returning="resource_id")
    released = [row[0] for row in await tx.fetch(sql, session_id, limit, owner_kind)]
    if released:
        await tx.execute_many(
            "DELETE FROM resources WHERE session_id = $1 AND id = $2 AND NOT EXISTS"
            " (SELECT 1 FROM resource_references WHERE session_id = $1 AND resource_id = $2)",
            [(session_id, resource_id) for resource_id in released],
        )
    return bool(released)
