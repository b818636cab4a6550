"""The journal's head, its revisions and its snapshots."""

from collections.abc import Sequence

import msgspec

from ..drivers import Transaction
from ..records.journal import JournalHead, Revision, Snapshot
from ..schema.journal import JOURNAL, JOURNAL_HEADS, SNAPSHOTS

MAX_BYTES = 8 * 2**20


class LockedHead(msgspec.Struct, frozen=True):
    """A journal's head with all else that authorizes a write, read in one statement."""

    head: JournalHead
    tenant: str
    workspace_id: str | None
    retired: bool
    session_epoch: int
    now: int


async def create_head(tx: Transaction, session_id: str) -> None:
    row = msgspec.structs.astuple(JournalHead(session_id))
    await tx.execute_many(f"{JOURNAL_HEADS.insert} ON CONFLICT DO NOTHING", [row])


async def lock_head(tx: Transaction, session_id: str) -> LockedHead | None:
    rows = await tx.fetch(
        f"SELECT s.tenant, s.workspace_id, s.status, h.epoch, {{now}}, {JOURNAL_HEADS.columns_of('j')}"
        " FROM journal_heads j JOIN sessions s ON s.id = j.session_id JOIN heads h ON h.session_id = s.id"
        " WHERE j.session_id = $1 FOR UPDATE OF j",
        session_id,
    )
    if not rows:
        return None
    tenant, workspace_id, status, epoch, now, *head = rows[0]
    return LockedHead(
        JOURNAL_HEADS.decode([tuple(head)])[0], tenant, workspace_id, status == "deleted", epoch, now
    )


async def by_command(tx: Transaction, session_id: str, operation: str, command_id: str) -> Revision | None:
    sql = f"{JOURNAL.select} WHERE session_id = $1 AND operation = $2 AND command_id = $3"
    return JOURNAL.first(await tx.fetch(sql, session_id, operation, command_id))


async def holding(tx: Transaction, session_id: str, sequence: int) -> Revision | None:
    """The revision with the event `sequence`."""
    sql = f"{JOURNAL.select} WHERE session_id = $1 AND last_sequence >= $2 ORDER BY last_sequence LIMIT 1"
    return JOURNAL.first(await tx.fetch(sql, session_id, sequence))


async def count_after(tx: Transaction, session_id: str, revision: int) -> int:
    sql = "SELECT COUNT(*) FROM journal WHERE session_id = $1 AND revision > $2"
    return int((await tx.fetch(sql, session_id, revision))[0][0])


async def page(
    tx: Transaction, session_id: str, after: int, through: int, limit: int, *, newest_first: bool = False
) -> list[Revision]:
    """Revisions in `after < revision <= through`: at least one, and otherwise within `MAX_BYTES`."""
    order = "DESC" if newest_first else "ASC"
    span = f"session_id = $1 AND revision > $2 AND revision <= $3 ORDER BY revision {order} LIMIT $4"
    sizes: Sequence[tuple[int]] = await tx.fetch(
        f"SELECT size FROM journal WHERE {span}", session_id, after, through, limit
    )
    count = total = 0
    for (size,) in sizes:
        total += size
        count += total <= MAX_BYTES or not count
    return JOURNAL.decode(await tx.fetch(f"{JOURNAL.select} WHERE {span}", session_id, after, through, count))


async def snapshot(tx: Transaction, session_id: str, snapshot_id: str) -> Snapshot | None:
    sql = f"{SNAPSHOTS.select} WHERE session_id = $1 AND id = $2"
    return SNAPSHOTS.first(await tx.fetch(sql, session_id, snapshot_id))


async def widest_snapshot(tx: Transaction, session_id: str) -> Snapshot | None:
    sql = f"{SNAPSHOTS.select} WHERE session_id = $1 ORDER BY revision DESC, id DESC LIMIT 1"
    return SNAPSHOTS.first(await tx.fetch(sql, session_id))


async def page_digests(tx: Transaction, session_id: str, first: int, last: int) -> dict[int, str]:
    sql = "SELECT revision, digest FROM page_digests WHERE session_id = $1 AND revision BETWEEN $2 AND $3"
    return {row[0]: row[1] for row in await tx.fetch(sql, session_id, first, last)}
