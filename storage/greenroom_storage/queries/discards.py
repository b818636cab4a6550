"""The queue of things that may have lost their owner, or may never get one."""

from collections.abc import Iterable

from ..drivers import Transaction
from ..records.retention import Discard, DiscardKind
from ..schema.retention import DISCARDS

_KEY = "session_id = $1 AND kind = $2 AND name = $3"


async def add(
    tx: Transaction, session_id: str, kind: DiscardKind, names: Iterable[str], delay_ms: int = 0
) -> None:
    await tx.execute_many(
        f"INSERT INTO discards ({DISCARDS.columns}) SELECT $1, $2, $3, {{now}} + $4 WHERE TRUE"
        " ON CONFLICT (session_id, kind, name) DO UPDATE SET due_at = excluded.due_at",
        [(session_id, kind, name, delay_ms) for name in names],
    )


async def get(tx: Transaction, session_id: str, kind: DiscardKind, name: str) -> Discard | None:
    return DISCARDS.first(await tx.fetch(f"{DISCARDS.select} WHERE {_KEY}", session_id, kind, name))


async def remove(tx: Transaction, session_id: str, kind: DiscardKind, name: str) -> None:
    await tx.fetch(f"DELETE FROM discards WHERE {_KEY}", session_id, kind, name)


async def due(tx: Transaction, now: int, limit: int) -> list[Discard]:
    sql = f"{DISCARDS.select} WHERE due_at <= $1 ORDER BY due_at LIMIT $2"
    return DISCARDS.decode(await tx.fetch(sql, now, limit))


async def uploading(tx: Transaction, session_id: str) -> bool:
    """Whether a blob of the Session's may still be on its way."""
    sql = "SELECT 1 FROM discards WHERE session_id = $1 AND kind = 'upload' AND due_at > {now} LIMIT 1"
    return bool(await tx.fetch(sql, session_id))
