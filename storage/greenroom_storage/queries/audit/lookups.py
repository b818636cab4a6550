"""What the checks of content ask about the rows that they have read."""

from collections.abc import Sequence

from ...drivers import Transaction
from ...records.items import Chunk
from ...records.resources import OwnerKind
from ...schema.items import CHUNKS, ITEMS
from ...table import Row
from . import standing
from .rules import rows

Place = tuple[str, int]
"""A Session's id and a sequence."""

CHUNK_ROWS = 32


async def items_born(tx: Transaction, after: Place, through: Place, session_id: str | None) -> Sequence[Row]:
    if session_id is not None:
        sql = f"{ITEMS.select} WHERE session_id = $1 AND first_sequence > $2 AND first_sequence <= $3"
        return await tx.fetch(sql, session_id, after[1], through[1])
    place = "(session_id, first_sequence)"
    sql = f"{ITEMS.select} WHERE {place} > ($1, $2) AND {place} <= ($3, $4)"
    return await tx.fetch(sql, *after, *through)


async def chunks_after(tx: Transaction, session_id: str, item_id: str, after: int) -> list[Chunk]:
    sql = f"{CHUNKS.select} WHERE session_id = $1 AND item_id = $2 AND first_sequence > $3"
    return CHUNKS.decode(
        await tx.fetch(f"{sql} ORDER BY first_sequence LIMIT {CHUNK_ROWS}", session_id, item_id, after)
    )


async def item_stands(tx: Transaction, session_id: str, item_id: str, revision: int, version: int) -> bool:
    sql = "SELECT 1 FROM items i JOIN heads h ON h.session_id = i.session_id"
    sql += " WHERE i.session_id = $1 AND id = $2 AND revision = $3 AND projection_version = $4"
    return bool(await tx.fetch(sql, session_id, item_id, revision, version))


async def owned(tx: Transaction, kind: OwnerKind, owners: list[tuple[str, str]]) -> list[set[Row]]:
    """For each Session and owner key: the id, kind, size and digest of its resources."""
    references = rows("resource_references", session_id="$1", owner_kind="$2", owner_key="$3")
    sql = (
        f"SELECT r.id, r.kind, r.size, r.digest FROM (SELECT o.resource_id {references}) AS x"
        " JOIN resources r ON r.session_id = $1 AND r.id = x.resource_id"
    )
    return [set(await tx.fetch(sql, session_id, kind, key)) for session_id, key in owners]


async def pins(tx: Transaction, session_id: str, snapshot_id: str, resource_id: str) -> bool:
    sql = "SELECT 1 FROM resource_references WHERE session_id = $1 AND owner_kind = 'native_snapshot'"
    return bool(
        await tx.fetch(f"{sql} AND owner_key = $2 AND resource_id = $3", session_id, snapshot_id, resource_id)
    )


async def needs_blob(tx: Transaction, key: tuple[str, str]) -> bool:
    """Whether a segment's row names it."""
    session_id, name = key
    match name.rsplit(".", 3):
        case [publication_id, stream, ordinal, digest] if ordinal.isdecimal() and len(ordinal) < 10:
            sql = "SELECT 1 FROM segments WHERE session_id = $1 AND publication_id = $2 AND stream = $3"
            sql += " AND ordinal = $4 AND SUBSTR(digest, 1, 32) = $5"
            return bool(await tx.fetch(sql, session_id, publication_id, stream, int(ordinal), digest))
    return False


async def ownerless_blobs(tx: Transaction, keys: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Those that no segment, upload, fork or collection accounts for. Run it in a snapshot."""
    sessions = await standing(tx, list({session_id for session_id, _ in keys}))
    changing = {id for id, (intact, stage) in sessions.items() if not intact and stage != "collected"}
    uploading = "SELECT 1 FROM discards WHERE session_id = $1 AND kind = 'upload' AND name = $2"
    return [
        key
        for key in keys
        if not (key[0] in changing or await needs_blob(tx, key) or await tx.fetch(uploading, *key))
    ]
