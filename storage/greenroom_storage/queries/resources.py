"""Resources and their references."""

from ..drivers import Transaction
from ..records.resources import OwnerKind, Resource
from ..schema.resources import REFERENCES, RESOURCES
from . import discards
from .lookup import look_up


async def by_ids(
    tx: Transaction, session_id: str, resource_ids: list[str], *, body: bool = True
) -> dict[str, Resource]:
    """Without `body`, only what describes them."""
    columns = RESOURCES.columns if body else RESOURCES.columns.removesuffix("body") + "''"
    rows = await look_up(tx, f"SELECT {columns} FROM resources", "id", session_id, resource_ids)
    return {found.id: found for found in RESOURCES.decode(rows)}


async def release_slice(
    tx: Transaction, session_id: str, owner_kind: OwnerKind, limit: int, owner_key: str | None = None
) -> bool:
    """Drop some references of one kind or one owner, for a collector to free what only they kept.

    False if none were left.
    """
    owner, keys = ("", []) if owner_key is None else (" AND owner_key = $4", [owner_key])
    sql = REFERENCES.delete_some(f"owner_kind = $3{owner}", returning="resource_id")
    rows = await tx.fetch(sql, session_id, limit, owner_kind, *keys)
    if rows:
        await discards.add(tx, session_id, "resource", {row[0] for row in rows})
    return bool(rows)


async def delete_unreferenced(tx: Transaction, session_id: str, resource_id: str) -> None:
    await tx.fetch(
        "DELETE FROM resources WHERE session_id = $1 AND id = $2 AND NOT EXISTS"
        " (SELECT 1 FROM resource_references WHERE session_id = $1 AND resource_id = $2)",
        session_id,
        resource_id,
    )
