"""Input that waits for its Turn. A Session has few entries, so no index orders them."""

from ..drivers import Transaction
from ..records.sessions import QueuedInput
from ..schema.sessions import QUEUE


async def first(tx: Transaction, session_id: str, limit: int) -> list[QueuedInput]:
    sql = f"{QUEUE.select} WHERE session_id = $1 ORDER BY sequence LIMIT $2"
    return QUEUE.decode(await tx.fetch(sql, session_id, limit))


async def size_of(tx: Transaction, session_id: str, turn_id: str) -> int | None:
    """None if there is no such entry."""
    sql = "SELECT size FROM queued_inputs WHERE session_id = $1 AND turn_id = $2"
    return next((size for (size,) in await tx.fetch(sql, session_id, turn_id)), None)


async def key_revoked(tx: Transaction, entry: QueuedInput) -> bool:
    sql = "SELECT 1 FROM credentials WHERE id = $1 AND revoked_at IS NOT NULL"
    return entry.key_id is not None and bool(await tx.fetch(sql, entry.key_id))


async def remove(tx: Transaction, session_id: str, turn_id: str) -> None:
    await tx.fetch("DELETE FROM queued_inputs WHERE session_id = $1 AND turn_id = $2", session_id, turn_id)


async def clear(tx: Transaction, session_id: str) -> None:
    await tx.fetch("DELETE FROM queued_inputs WHERE session_id = $1", session_id)


async def pause_all(tx: Transaction) -> None:
    """For a restored store, while no Session has an owner: what waited may have run since the backup."""
    await tx.fetch("UPDATE sessions SET queue_paused = TRUE WHERE queue_length > 0")
    await tx.fetch("UPDATE heads SET queued = FALSE WHERE queued")
