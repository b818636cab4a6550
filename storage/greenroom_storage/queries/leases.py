"""Read leases. Taking one and beginning a collection take the same locks, so one sees the other."""

from collections.abc import Sequence

from ..drivers import Transaction
from ..errors import Conflict
from ..records.retention import EVERY_SESSION, Purpose
from ..schema.format import FORMAT
from ..schema.retention import BEGUN, READ_LEASES

Key = tuple[str, str]
"""A Session's id and a lease's."""


async def lock(tx: Transaction, session_id: str) -> None:
    """Lock a Session's head or, for `EVERY_SESSION`, the one row that stands for the whole store."""
    if session_id == EVERY_SESSION:
        await tx.fetch(f"SELECT 1 FROM {FORMAT.name} FOR UPDATE")
    else:
        await tx.fetch("SELECT 1 FROM heads WHERE session_id = $1 FOR UPDATE", session_id)


async def take(tx: Transaction, key: Key, purpose: Purpose, duration_ms: int) -> bool:
    """False if the Session's collection has begun."""
    await lock(tx, key[0])
    if await tx.fetch(f"SELECT 1 FROM retirements WHERE session_id = $1 AND {BEGUN}", key[0]):
        return False
    sql = f"INSERT INTO read_leases ({READ_LEASES.columns}) VALUES ($1, $2, $3, {{now}} + $4)"
    await tx.fetch(sql, *key, purpose, duration_ms)
    return True


async def renew(tx: Transaction, keys: Sequence[Key], duration_ms: int) -> None:
    await tx.execute_many(
        "UPDATE read_leases SET expires_at = {now} + $3 WHERE session_id = $1 AND id = $2",
        [(*key, duration_ms) for key in sorted(keys)],
    )


async def drop(tx: Transaction, keys: Sequence[Key]) -> None:
    await tx.execute_many("DELETE FROM read_leases WHERE session_id = $1 AND id = $2", sorted(keys))


async def require(tx: Transaction, key: Key) -> None:
    """Refuse unless the lease has stood without a break, so that all that was read under it was whole."""
    if not await tx.fetch("SELECT 1 FROM read_leases WHERE session_id = $1 AND id = $2", *key):
        raise Conflict("read_lease_expired", "The read lease could not be renewed in time. Start again.")


async def expired(tx: Transaction, limit: int) -> list[Key]:
    # The subquery reads the clock once, which lets PostgreSQL use the index.
    sql = "SELECT session_id, id FROM read_leases WHERE expires_at <= (SELECT {now}) LIMIT $1"
    return [(session_id, id) for session_id, id in await tx.fetch(sql, limit)]


async def drop_expired(tx: Transaction, keys: Sequence[Key]) -> None:
    sql = "DELETE FROM read_leases WHERE session_id = $1 AND id = $2 AND expires_at <= {now}"
    await tx.execute_many(sql, sorted(keys))
