"""Resources and their references."""

from ..drivers import Transaction
from ..records.resources import OwnerKind, Resource
from ..schema import REFERENCES, RESOURCES


async def by_ids(
    tx: Transaction, session_id: str, resource_ids: list[str], *, body: bool = True
) -> dict[str, Resource]:
    """Without `body`, only what describes them."""
    if not resource_ids:
        return {}
    columns = RESOURCES.columns if body else RESOURCES.columns.removesuffix("body") + "CAST('' AS TEXT)"
    sql = f"SELECT {columns} FROM resources WHERE session_id = $1 AND id = ANY($2)"
    return {found.id: found for found in RESOURCES.decode(await tx.fetch(sql, session_id, resource_ids))}


async def release_slice(tx: Transaction, session_id: str, owner_kind: OwnerKind, limit: int) -> bool:
    """Drop some references of one kind, and the resources that only they kept. False if none were left."""
    sql = REFERENCES.delete_some("owner_kind = $3", returning="resource_id")
    released = [row[0] for row in await tx.fetch(sql, session_id, limit, owner_kind)]
    if released:
        await tx.fetch(
            "DELETE FROM resources WHERE session_id = $1 AND id = ANY($2) AND NOT EXISTS"
            " (SELECT 1 FROM resource_references WHERE session_id = $1 AND resource_id = resources.id)",
            session_id,
            released,
        )
    return bool(released)
