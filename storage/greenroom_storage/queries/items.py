"""The projection's rows."""

from ..drivers import Transaction
from ..records.items import Chunk, Item, Milestone
from ..schema.items import CHUNKS, ITEMS, MILESTONES
from . import resources
from .lookup import look_up

Position = tuple[int, str]


async def page(
    tx: Transaction, session_id: str, position: Position, bound: int, *, forward: bool, limit: int
) -> list[Item]:
    """The Items past `position` that start by `bound`, nearest first."""
    if forward:
        beyond = "(first_sequence, id) > ($2, $3) AND first_sequence <= $5 ORDER BY first_sequence, id"
        args = [bound]
    else:
        # One upper limit, so that the index range starts at the page and not at the bound.
        position = min(position, (bound + 1, ""))
        beyond = "(first_sequence, id) < ($2, $3) ORDER BY first_sequence DESC, id DESC"
        args = []
    sql = f"{ITEMS.select} WHERE session_id = $1 AND {beyond} LIMIT $4"
    return ITEMS.decode(await tx.fetch_wide(ITEMS.types, sql, session_id, *position, limit, *args))


async def to_change(tx: Transaction, session_id: str, item_ids: list[str], turn_ids: list[str]) -> list[Item]:
    """These Items, and those still in progress in these Turns."""
    rows = [*await look_up(tx, ITEMS.select, "id", session_id, item_ids)]
    if turn_ids:
        sql = f"{ITEMS.select} WHERE session_id = $1 AND turn_id = ANY($2) AND status = 'in_progress'"
        rows += await tx.fetch(sql, session_id, turn_ids)
    return ITEMS.decode(rows)


async def chunks(tx: Transaction, session_id: str, item_ids: list[str], *, text: bool = True) -> list[Chunk]:
    """In order. Without `text`, only their places and sizes."""
    columns = CHUNKS.columns if text else CHUNKS.columns.removesuffix("text") + "''"
    rows = await look_up(tx, f"SELECT {columns} FROM chunks", "item_id", session_id, item_ids)
    return sorted(CHUNKS.decode(rows), key=lambda chunk: chunk.first_sequence)


async def milestones(tx: Transaction, session_id: str, turn_ids: list[str]) -> list[Milestone]:
    rows = await look_up(tx, MILESTONES.select, "turn_id", session_id, turn_ids, MILESTONES.types)
    return sorted(MILESTONES.decode(rows), key=lambda milestone: milestone.sequence)


async def drop(tx: Transaction, session_id: str, item_ids: list[str], chunks: list[Chunk]) -> None:
    if item_ids:
        await tx.execute_many(
            "DELETE FROM items WHERE session_id = $1 AND id = $2", [(session_id, id) for id in item_ids]
        )
    if chunks:
        await tx.execute_many(
            "DELETE FROM chunks WHERE session_id = $1 AND item_id = $2 AND first_sequence = $3",
            [(session_id, chunk.item_id, chunk.first_sequence) for chunk in chunks],
        )


async def exist(tx: Transaction, session_id: str) -> bool:
    """Whether any row of the projection is left. Items are the last that `clear_slice` takes."""
    return bool(await tx.fetch("SELECT 1 FROM items WHERE session_id = $1 LIMIT 1", session_id))


async def clear_slice(tx: Transaction, session_id: str, limit: int) -> None:
    """Delete up to `limit` rows of the projection."""
    if not await resources.release_slice(tx, session_id, "message", limit // 16):
        for table in (CHUNKS, MILESTONES, ITEMS):
            if await tx.fetch(table.delete_some(), session_id, limit):
                return
