"""Read leases. Taking one and beginning a collection both lock the Session's head, so one sees the other."""

from collections.abc import Sequence

from ..drivers import Transaction
from ..schema.retention import READ_LEASES

Key = tuple[str, str]
"""A Session's id and a lease's."""


async def lock(tx: Transaction, session_id: str) -> None:
    await tx.fetch("SELECT 1 FROM heads WHERE session_id = $1 FOR UPDATE", session_id)


async def take(tx: Transaction, key: Key, duration_ms: int) -> bool:
    """False if the Session has been deleted."""
    await lock(tx, key[0])
    if await tx.fetch("SELECT 1 FROM retirements WHERE session_id = $1", key[0]):
        return False
    sql = f"INSERT INTO read_leases ({READ_LEASES.columns}) VALUES ($1, $2, {{now}} + $3)"
    await tx.fetch(sql, *key, duration_ms)
    return True


async def renew(tx: Transaction, keys: Sequence[Key], duration_ms: int) -> None:
    await tx.execute_many(
        "UPDATE read_leases SET expires_at = {now} + $3 WHERE session_id = $1 AND id = $2",
        [(*key, duration_ms) for key in sorted(keys)],
    )


async def drop(tx: Transaction, keys: Sequence[Key]) -> None:
    await tx.execute_many("DELETE FROM read_leases WHERE session_id = $1 AND id = $2", sorted(keys))


async def drop_expired(tx: Transaction, now: int, limit: int) -> bool:
    """False if there were none."""
    some = "SELECT session_id, id FROM read_leases WHERE expires_at <= $1 LIMIT $2"
    sql = f"DELETE FROM read_leases WHERE (session_id, id) IN ({some}) AND expires_at <= $1 RETURNING 1"
    return bool(await tx.fetch(sql, now, limit))


async def cover(tx: Transaction, session_id: str) -> bool:
    """Whether any lease is on this Session."""
    return bool(await tx.fetch("SELECT 1 FROM read_leases WHERE session_id = $1 LIMIT 1", session_id))
