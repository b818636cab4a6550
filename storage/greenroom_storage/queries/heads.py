"""Ownership of a Session, and the positions in its log."""

from collections.abc import Sequence

from ..drivers import Transaction
from ..records.sessions import Head
from ..schema import FLOOR_CAN_RISE, HEADS, UNFINISHED


async def get(tx: Transaction, session_id: str) -> Head:
    return HEADS.decode(await tx.fetch(f"{HEADS.select} WHERE session_id = $1", session_id))[0]


async def claim(tx: Transaction, session_id: str) -> None:
    """Start a new epoch, which fences every earlier owner."""
    await tx.fetch("UPDATE heads SET epoch = epoch + 1 WHERE session_id = $1", session_id)


async def lock_epochs(tx: Transaction, session_ids: list[str]) -> dict[str, int]:
    rows = await tx.fetch(
        "SELECT session_id, epoch FROM heads WHERE session_id = ANY($1) ORDER BY session_id FOR UPDATE",
        session_ids,
    )
    return {row[0]: row[1] for row in rows}


async def move(tx: Transaction, heads: Sequence[Head]) -> None:
    """Write what the owner decides. The replay floor is not the owner's."""
    await tx.execute_many(
        "UPDATE heads SET last_sequence = $2, covered_sequence = $3, projection_version = $4,"
        " active_sequence = $5 WHERE session_id = $1",
        [
            (h.session_id, h.last_sequence, h.covered_sequence, h.projection_version, h.active_sequence)
            for h in heads
        ],
    )


async def unfinished(tx: Transaction) -> list[str]:
    """The Sessions with a Turn to end or events to project."""
    return [row[0] for row in await tx.fetch(f"SELECT session_id FROM heads WHERE {UNFINISHED}")]


async def raise_floors(tx: Transaction, after: str, limit: int) -> list[str]:
    """Raise the next replay floors to coverage, short of an active Turn. Returns the Sessions tried."""
    rows = await tx.fetch(
        f"SELECT session_id FROM heads WHERE {FLOOR_CAN_RISE} AND session_id > $1"
        " ORDER BY session_id LIMIT $2 FOR UPDATE",
        after,
        limit,
    )
    session_ids = [row[0] for row in rows]
    await tx.fetch(
        "UPDATE heads SET replay_floor = GREATEST(replay_floor,"
        " LEAST(covered_sequence, COALESCE(active_sequence - 1, covered_sequence)))"
        " WHERE session_id = ANY($1)",
        session_ids,
    )
    return session_ids
