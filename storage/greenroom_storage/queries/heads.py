"""Ownership of a Session, and the positions in its log."""

from collections.abc import Sequence

from msgspec.structs import astuple

from ..drivers import Transaction
from ..errors import Unavailable
from ..records.heads import Head
from ..schema.heads import FLOOR_CAN_RISE, HEADS, UNFINISHED

MOVED = "session_moved"

_MOVE = f"{HEADS.insert} ON CONFLICT (session_id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}"
    for column in HEADS.fields
    if column not in ("session_id", "epoch", "owner", "replay_floor")
)


async def get(tx: Transaction, session_id: str) -> Head:
    return HEADS.decode(await tx.fetch(f"{HEADS.select} WHERE session_id = $1", session_id))[0]


async def by_ids(tx: Transaction, session_ids: list[str]) -> dict[str, Head]:
    found = HEADS.decode(await tx.fetch(f"{HEADS.select} WHERE session_id = ANY($1)", session_ids))
    return {head.session_id: head for head in found}


async def claim(tx: Transaction, session_id: str, node_id: str | None = None, failed: bool = False) -> None:
    """Start a new epoch, which fences every earlier owner. A node must wait out another node's lease."""
    # OFFSET keeps PostgreSQL from making a join, which it would not redo after a rival's claim.
    claimed = await tx.fetch(
        "UPDATE heads SET epoch = epoch + 1, owner = $2, failed = $3 WHERE session_id = $1 AND NOT EXISTS"
        " (SELECT 1 FROM nodes WHERE id = heads.owner AND id <> $2 AND lease_until > {now} LIMIT 1 OFFSET 0)"
        " RETURNING 1",
        session_id,
        node_id,
        failed,
    )
    if not claimed and await by_ids(tx, [session_id]):
        raise session_moved()


def session_moved() -> Unavailable:
    return Unavailable(MOVED, "The Session has moved to another node. Send the request again.")


async def release(tx: Transaction, session_id: str, node_id: str) -> None:
    await tx.fetch("UPDATE heads SET owner = NULL WHERE session_id = $1 AND owner = $2", session_id, node_id)


async def abandon_projection(tx: Transaction, session_id: str) -> None:
    """Before the events go: leave none to project, and fence an owner that is still at it."""
    await tx.fetch(
        "UPDATE heads SET epoch = epoch + 1, covered_sequence = last_sequence"
        " WHERE session_id = $1 AND covered_sequence < last_sequence",
        session_id,
    )


async def lock_epochs(tx: Transaction, session_ids: list[str]) -> dict[str, int]:
    # In one row, because SQLite gives up the GIL for each.
    ((pairs,),) = await tx.fetch(
        "SELECT STRING_AGG(epoch || ' ' || session_id, ' ') FROM (SELECT session_id, epoch FROM heads"
        " WHERE session_id = ANY($1) ORDER BY session_id FOR UPDATE) AS locked",
        session_ids,
    )
    words = (pairs or "").split()
    return dict(zip(words[1::2], map(int, words[::2]), strict=True))


async def move(tx: Transaction, heads: Sequence[Head]) -> None:
    """Write what the owner decides. The replay floor is not the owner's."""
    await tx.execute_many(_MOVE, [astuple(head) for head in heads])


async def unfinished(tx: Transaction) -> list[str]:
    """The Sessions with a Turn to end, events to project or a rest to finish."""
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
