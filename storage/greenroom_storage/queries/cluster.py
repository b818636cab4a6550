"""Leases, the inbox, and following other nodes' Sessions. On SQLite there are no nodes."""

from collections.abc import Mapping

import msgspec

from ..drivers import Transaction
from ..records.cluster import Letter, Node
from ..records.events import Entry, entries_between
from ..records.sessions import Session
from ..schema.cluster import INBOX, NODES
from ..schema.heads import UNFINISHED
from ..schema.sessions import SESSIONS
from . import events

_OWNER = "(SELECT id FROM nodes WHERE id = h.owner AND lease_until > {now})"
_PLACED = f"SELECT {_OWNER}, {SESSIONS.columns_of('s')} FROM heads h JOIN sessions s ON s.id = h.session_id"


async def take_seat(tx: Transaction, node: Node, lease_ms: int) -> None:
    """Replace this server's earlier runs, which frees their Sessions at once."""
    await renew(tx, node, lease_ms)  # first, or another node could find the seat empty and end its Turns
    await tx.fetch("DELETE FROM nodes WHERE seat = $1 AND id <> $2", node.seat, node.id)


async def has_peers(tx: Transaction, seat: str) -> bool:
    return bool(await tx.fetch("SELECT 1 FROM nodes WHERE seat <> $1 AND lease_until > {now} LIMIT 1", seat))


async def renew(tx: Transaction, node: Node, lease_ms: int) -> tuple[list[Node], int]:
    """Extend a node's hold on all its Sessions. Returns the nodes as they stood before, and the time."""
    rows = await tx.fetch(
        "WITH renewed AS (INSERT INTO nodes (id, seat, lease_until, offer) VALUES ($1, $2, {now} + $3, $4)"
        " ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until"
        " RETURNING lease_until - $3 AS now)"
        f" SELECT now, {NODES.columns} FROM renewed LEFT JOIN nodes ON TRUE",
        node.id,
        node.seat,
        lease_ms,
        node.offer,
    )
    return NODES.decode([row[1:] for row in rows if row[1]]), rows[0][0]


async def forget(tx: Transaction, before: int) -> None:
    """Delete the nodes whose lease ended by `before`."""
    await tx.fetch(
        "DELETE FROM nodes WHERE id IN (SELECT id FROM nodes WHERE lease_until < $1 FOR UPDATE SKIP LOCKED)",
        before,
    )


async def drop_expired(tx: Transaction) -> None:
    """Delete the letters that their senders left."""
    await tx.fetch(
        "DELETE FROM inbox WHERE id IN (SELECT id FROM inbox WHERE expires_at < {now} FOR UPDATE SKIP LOCKED)"
    )


async def placement(tx: Transaction, session_id: str) -> tuple[str | None, Session] | None:
    """A Session, with its owner if that has a lease."""
    rows = await tx.fetch(f"{_PLACED} WHERE h.session_id = $1", session_id)
    return (rows[0][0], SESSIONS.decode([rows[0][1:]])[0]) if rows else None


async def abandoned(tx: Transaction) -> list[Session]:
    """The Sessions that have work left and no owner."""
    rows = await tx.fetch(f"{_PLACED} WHERE ({UNFINISHED}) AND {_OWNER} IS NULL")
    return SESSIONS.decode([row[1:] for row in rows])


async def post(tx: Transaction, letter_id: str, recipient: str, lifetime_ms: int, body: bytes) -> None:
    await tx.fetch(
        "INSERT INTO inbox (id, recipient, expires_at, body) VALUES ($1, $2, {now} + $3, $4)",
        letter_id,
        recipient,
        lifetime_ms,
        body,
    )


async def unanswered(tx: Transaction, recipient: str, in_hand: list[str], limit: int) -> list[Letter]:
    rows = await tx.fetch(
        f"{INBOX.select} WHERE recipient = $1 AND expires_at > {{now}} AND verdict IS NULL"
        " AND NOT id = ANY($2) ORDER BY expires_at LIMIT $3",
        recipient,
        in_hand,
        limit,
    )
    return INBOX.decode(rows)


async def answer(tx: Transaction, letter_id: str, verdict: bytes) -> None:
    await tx.fetch("UPDATE inbox SET verdict = $2, body = '' WHERE id = $1", letter_id, verdict)


async def collect(tx: Transaction, letter_id: str, *, give_up: bool) -> bytes | None:
    """Delete a letter and return its verdict. One without a verdict stays, unless we `give_up`."""
    rows = await tx.fetch(
        "DELETE FROM inbox WHERE id IN (SELECT id FROM inbox WHERE id = $1 AND ($2 OR verdict IS NOT NULL)"
        " FOR UPDATE SKIP LOCKED) RETURNING verdict",
        letter_id,
        give_up,
    )
    return rows[0][0] if rows else None


class News(msgspec.Struct):
    """A Session's next events past a cursor, or some of them, and where its log ends."""

    last_sequence: int
    deleted: bool
    entries: list[Entry] = []
    size: int = 0


_NEWS = f"""
SELECT h.session_id, h.last_sequence, (SELECT status FROM sessions WHERE id = h.session_id), e.body
FROM unnest(CAST($1 AS TEXT[]), CAST($2 AS BIGINT[])) AS wanted (id, cursor)
JOIN heads h ON h.session_id = wanted.id AND h.last_sequence > wanted.cursor
LEFT JOIN LATERAL (
    SELECT body, SUM(size) OVER (ORDER BY last_sequence) - size AS skipped FROM events
    WHERE session_id = wanted.id AND last_sequence > wanted.cursor AND wanted.cursor > 0
    ORDER BY last_sequence LIMIT {events.MAX_ROWS}
) AS e ON e.skipped < {events.MAX_BYTES // 4}"""


async def news(tx: Transaction, cursors: Mapping[str, int]) -> dict[str, News]:
    """One statement for many Sessions. Those with nothing new are left out; a cursor of 0 gets no events."""
    found: dict[str, News] = {}
    for session_id, last, status, body in await tx.fetch(_NEWS, [*cursors], [*cursors.values()]):
        news = found.setdefault(session_id, News(last, status == "deleted"))
        if body is not None:
            news.entries += entries_between(events.decode(body), cursors[session_id], last)
            news.size += len(body)
    return found
