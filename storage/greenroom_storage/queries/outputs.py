"""Publications, their segments and quotas, and the results and artifacts that they become."""

from ..drivers import Transaction
from ..records.outputs import Artifact, ProducerOperation, Publication, Segment, StreamId, ToolResult, Usage
from ..schema.outputs import (
    ARTIFACTS,
    PRODUCER_OPERATIONS,
    PUBLICATIONS,
    SEGMENTS,
    TOOL_RESULTS,
    UNDELIVERED,
    USAGE,
)


async def publication(tx: Transaction, session_id: str, publication_id: str) -> Publication | None:
    sql = f"{PUBLICATIONS.select} WHERE session_id = $1 AND id = $2"
    return PUBLICATIONS.first(await tx.fetch(sql, session_id, publication_id))


async def call_is_published(tx: Transaction, session_id: str, execution_call_id: str, item_id: str) -> bool:
    sql = "SELECT 1 FROM publications WHERE session_id = $1 AND"
    rows = await tx.fetch(
        f"{sql} execution_call_id = $2 UNION ALL {sql} item_id = $3", session_id, execution_call_id, item_id
    )
    return bool(rows)


async def undelivered(tx: Transaction) -> list[tuple[str, str, bool]]:
    """Session id, publication id, and whether its producer is done or gone. A quota bounds them."""
    rows = await tx.fetch(
        "SELECT p.session_id, p.id, p.state IN ('fenced', 'referenced') OR p.expires_at <= {now}"
        " OR j.sealed OR j.writer_generation <> p.writer_generation OR j.owner_epoch <> h.epoch"
        " OR (j.activation_revision = j.revision AND (j.activation_event_epoch <> p.activation_epoch"
        " OR j.activation_phase <> 'active' OR COALESCE(j.activation_expires_at, 0) <= {now}))"
        " FROM publications p JOIN journal_heads j ON j.session_id = p.session_id"
        f" JOIN heads h ON h.session_id = p.session_id WHERE {UNDELIVERED}"
    )
    return [(session_id, publication_id, bool(ended)) for session_id, publication_id, ended in rows]


async def undelivered_of(tx: Transaction, session_id: str) -> list[Publication]:
    sql = f"{PUBLICATIONS.select} WHERE session_id = $1 AND {UNDELIVERED}"
    return PUBLICATIONS.decode(await tx.fetch(sql, session_id))


async def advance(tx: Transaction, publication: Publication) -> None:
    """Write the state and the expiry, and leave `delivered` to the Session's actor."""
    await tx.fetch(
        "UPDATE publications SET state = $3, expires_at = $4 WHERE session_id = $1 AND id = $2",
        publication.session_id,
        publication.id,
        publication.state,
        publication.expires_at,
    )


async def mark_delivered(tx: Transaction, session_id: str, publication_id: str) -> None:
    await tx.fetch(
        "UPDATE publications SET delivered = TRUE WHERE session_id = $1 AND id = $2",
        session_id,
        publication_id,
    )


async def segments(
    tx: Transaction, session_id: str, publication_id: str, stream: StreamId, first: int, last: int
) -> list[Segment]:
    rows = await tx.fetch(
        f"{SEGMENTS.select} WHERE session_id = $1 AND publication_id = $2 AND stream = $3"
        " AND ordinal BETWEEN $4 AND $5 ORDER BY ordinal",
        session_id,
        publication_id,
        stream,
        first,
        last,
    )
    return SEGMENTS.decode(rows)


async def operation(
    tx: Transaction, session_id: str, publication_id: str, id: str
) -> ProducerOperation | None:
    sql = f"{PRODUCER_OPERATIONS.select} WHERE session_id = $1 AND publication_id = $2 AND id = $3"
    return PRODUCER_OPERATIONS.first(await tx.fetch(sql, session_id, publication_id, id))


async def charge(tx: Transaction, tenant: str, session_id: str, size: int, captures: int) -> list[Usage]:
    """Add to a Session's usage and its tenant's, and return both, in that order. It locks them."""
    rows = await tx.fetch(
        "INSERT INTO output_usage (tenant, session_id, size, captures)"
        " VALUES ($1, '', $3, $4), ($1, $2, $3, $4)"
        " ON CONFLICT (tenant, session_id) DO UPDATE"
        " SET size = output_usage.size + excluded.size, captures = output_usage.captures + excluded.captures"
        f" RETURNING {USAGE.columns}",
        tenant,
        session_id,
        size,
        captures,
    )
    return sorted(USAGE.decode(rows), key=lambda usage: not usage.session_id)


async def refund_session(tx: Transaction, session_id: str) -> None:
    """Return all that a collected Session was charged."""
    for (tenant,) in await tx.fetch("SELECT tenant FROM sessions WHERE id = $1", session_id):
        own, _ = await charge(tx, tenant, session_id, 0, 0)
        await charge(tx, tenant, session_id, -own.size, -own.captures)
        await tx.fetch("DELETE FROM output_usage WHERE tenant = $1 AND session_id = $2", tenant, session_id)


async def tool_result(tx: Transaction, session_id: str, item_id: str) -> ToolResult | None:
    sql = f"{TOOL_RESULTS.select} WHERE session_id = $1 AND item_id = $2"
    return TOOL_RESULTS.first(await tx.fetch(sql, session_id, item_id))


async def artifact(tx: Transaction, session_id: str, artifact_id: str) -> Artifact | None:
    sql = f"{ARTIFACTS.select} WHERE session_id = $1 AND id = $2"
    return ARTIFACTS.first(await tx.fetch(sql, session_id, artifact_id))


async def artifacts(tx: Transaction, session_id: str, before: tuple[int, str], limit: int) -> list[Artifact]:
    rows = await tx.fetch(
        f"{ARTIFACTS.select} WHERE session_id = $1 AND (sequence, stream) < ($2, $3)"
        " ORDER BY sequence DESC, stream DESC LIMIT $4",
        session_id,
        *before,
        limit,
    )
    return ARTIFACTS.decode(rows)
