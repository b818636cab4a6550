"""Who may use an exclusive Workspace."""

from msgspec.structs import astuple

from ..drivers import Transaction
from ..records.retention import Occupant
from ..schema.retention import HOLDER, OCCUPANTS

_HOLDER = f"{OCCUPANTS.select} WHERE workspace_id = $1 AND {HOLDER}"


async def holder(tx: Transaction, workspace_id: str) -> Occupant | None:
    return OCCUPANTS.first(await tx.fetch(_HOLDER, workspace_id))


async def lock_holder(tx: Transaction, workspace_id: str) -> Occupant | None:
    """Children come in under this lock."""
    return OCCUPANTS.first(await tx.fetch(f"{_HOLDER} FOR UPDATE", workspace_id))


async def includes(tx: Transaction, workspace_id: str, session_id: str) -> bool:
    sql = "SELECT 1 FROM occupants WHERE workspace_id = $1 AND session_id = $2"
    return bool(await tx.fetch(sql, workspace_id, session_id))


async def is_frozen(tx: Transaction, session_id: str) -> bool:
    return bool(await tx.fetch("SELECT 1 FROM heads WHERE session_id = $1 AND frozen", session_id))


async def page(tx: Transaction, workspace_id: str, after: str, limit: int) -> list[Occupant]:
    sql = f"{OCCUPANTS.select} WHERE workspace_id = $1 AND session_id > $2 ORDER BY session_id LIMIT $3"
    return OCCUPANTS.decode(await tx.fetch(sql, workspace_id, after, limit))


async def add(tx: Transaction, occupant: Occupant) -> bool:
    """False if it would be a second holder."""
    return bool(await tx.fetch(f"{OCCUPANTS.insert} ON CONFLICT DO NOTHING RETURNING 1", *astuple(occupant)))


async def remove(tx: Transaction, workspace_id: str, session_id: str) -> None:
    sql = "DELETE FROM occupants WHERE workspace_id = $1 AND session_id = $2"
    await tx.fetch(sql, workspace_id, session_id)
