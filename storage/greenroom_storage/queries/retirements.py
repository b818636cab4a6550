"""A deleted Session's way from the queue to its tombstone. Each write locks the Session's head first."""

from typing import Literal, NamedTuple

from ..drivers import Transaction
from ..records.retention import Retirement
from ..records.sessions import Session
from ..schema.format import FORMAT
from ..schema.retention import BEGUN, COLLECTING, HIDDEN, PENDING, RETIREMENTS, WAITING
from ..schema.sessions import SESSIONS

Position = tuple[int, str]
"""A deletion time and a Session's id."""
Queue = Literal["hidden", "waiting", "collecting", "pending"]

START: Position = (0, "")

_QUEUES = {"hidden": HIDDEN, "waiting": WAITING, "collecting": COLLECTING, "pending": PENDING}


class Due(NamedTuple):
    now: int
    to_retire: bool
    to_collect: bool


async def due(tx: Transaction, grace_ms: int) -> Due:
    """Whether there is work, from one step into each queue's index."""

    def first(column: str, rows: str) -> str:
        return f"(SELECT {column} FROM {rows} ORDER BY {column} LIMIT 1)"

    firsts = [first("deleted_at", f"retirements WHERE {queue}") for queue in (HIDDEN, WAITING, COLLECTING)]
    firsts += first("due_at", "discards"), first("expires_at", "read_leases")
    ((now, hidden, waiting, *others),) = await tx.fetch(f"SELECT {{now}}, {', '.join(firsts)}")
    times = [waiting and waiting + grace_ms, *others]
    return Due(now, hidden is not None and hidden <= now, any(at is not None and at <= now for at in times))


async def now(tx: Transaction) -> int:
    return int((await tx.fetch("SELECT {now}"))[0][0])


async def enqueue(tx: Transaction, session_id: str, delay_ms: int = 0) -> bool:
    """Have a Session retired after `delay_ms`, or put that off again. False if it is too late for that."""
    rows = await tx.fetch(
        "INSERT INTO retirements (session_id, deleted_at, stage, protected)"
        " VALUES ($1, {now} + $2, 'hidden', FALSE) ON CONFLICT (session_id)"
        f" DO UPDATE SET deleted_at = excluded.deleted_at WHERE retirements.{HIDDEN} RETURNING 1",
        session_id,
        delay_ms,
    )
    return bool(rows)


async def withdraw(tx: Transaction, session_id: str) -> bool:
    """Take back a retirement that was queued with a delay. False if it is too late."""
    return bool(
        await tx.fetch(f"DELETE FROM retirements WHERE session_id = $1 AND {HIDDEN} RETURNING 1", session_id)
    )


async def get(tx: Transaction, session_id: str) -> Retirement | None:
    return RETIREMENTS.first(await tx.fetch(f"{RETIREMENTS.select} WHERE session_id = $1", session_id))


async def page(tx: Transaction, queue: Queue, through: int, after: Position, limit: int) -> list[Retirement]:
    """The next of a queue that were deleted by the time `through`, oldest first."""
    rows = await tx.fetch(
        f"{RETIREMENTS.select} WHERE {_QUEUES[queue]} AND deleted_at <= $1"
        " AND (deleted_at, session_id) > ($2, $3) ORDER BY deleted_at, session_id LIMIT $4",
        through,
        *after,
        limit,
    )
    return RETIREMENTS.decode(rows)


async def last_position(tx: Transaction) -> int:
    rows = await tx.fetch(f"SELECT position FROM retirements WHERE {BEGUN} ORDER BY position DESC LIMIT 1")
    return int(rows[0][0]) if rows else 0


async def next_position(tx: Transaction) -> int:
    """Under a lock on the whole store, so that positions commit in order."""
    await tx.fetch(f"{FORMAT.select} FOR UPDATE")
    return await last_position(tx) + 1


async def begun_after(tx: Transaction, position: int, limit: int) -> dict[int, str]:
    sql = f"SELECT position, session_id FROM retirements WHERE {BEGUN} AND position > $1 ORDER BY position"
    return {row[0]: row[1] for row in await tx.fetch(f"{sql} LIMIT $2", position, limit)}


async def begun_among(tx: Transaction, session_ids: list[str]) -> list[str]:
    sql = "SELECT session_id, position FROM retirements WHERE session_id = ANY($1)"
    return [session_id for session_id, position in await tx.fetch(sql, session_ids) if position]


async def deleted_among(tx: Transaction, session_ids: list[str]) -> list[str]:
    sql = "SELECT session_id FROM retirements WHERE session_id = ANY($1)"
    return [row[0] for row in await tx.fetch(sql, session_ids)]


async def note_failure(tx: Transaction, session_ids: list[str], failure: str) -> None:
    sql = f"UPDATE retirements SET failure = $2 WHERE session_id = $1 AND {PENDING}"
    await tx.execute_many(sql, [(session_id, failure) for session_id in sorted(session_ids)])


async def finish(tx: Transaction, session_ids: list[str]) -> None:
    await tx.execute_many(
        "UPDATE retirements SET stage = 'collected', failure = NULL WHERE session_id = $1",
        [(session_id,) for session_id in sorted(session_ids)],
    )


async def children(tx: Transaction, session_id: str, after: str, limit: int) -> list[tuple[Session, bool]]:
    """A Session's next children that are not deleted, and whether each has had a second Turn."""
    second = "SELECT 1 FROM turns WHERE session_id = sessions.id AND turns.id <> sessions.latest_turn_id"
    rows = await tx.fetch(
        f"SELECT {SESSIONS.columns}, EXISTS ({second}) FROM sessions"
        " WHERE parent_id = $1 AND deleted_at IS NULL AND id > $2 ORDER BY id LIMIT $3",
        session_id,
        after,
        limit,
    )
    return [(SESSIONS.decode([row[:-1]])[0], bool(row[-1])) for row in rows]
