"""Feeding the search index. Any number of nodes may do the same work at once."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple, replace

from ..drivers import Transaction
from ..records.items import Chunk, Item
from ..records.search import Passage, Unindexed
from ..schema.items import CHUNKS, ITEMS
from ..schema.search import PASSAGES, UNINDEXED

IDS_PER_MILLISECOND = 2**20

_ITEM_AT = len(UNINDEXED.fields)
_JOBS = f"""
SELECT {UNINDEXED.columns_of("u")}, {ITEMS.columns_of("i")}, s.tenant, s.audience, h.projection_version,
    s.deleted_at IS NULL AND h.covered_sequence >= u.sequence
FROM unindexed u
LEFT JOIN sessions s ON s.id = u.session_id
LEFT JOIN heads h ON h.session_id = u.session_id
LEFT JOIN items i ON i.session_id = u.session_id AND i.id = u.item_id
WHERE COALESCE(i.size, 0) BETWEEN $1 AND $2"""
_PLACES = f"""
SELECT id, settled_at * {IDS_PER_MILLISECOND},
    (SELECT MAX(id) FROM passages WHERE id >= u.settled_at * {IDS_PER_MILLISECOND}
        AND id < (u.settled_at + 1) * {IDS_PER_MILLISECOND}),
    (SELECT floor FROM passages WHERE session_id = u.session_id AND item_id = u.item_id AND number = 0)
FROM unindexed u WHERE id = ANY($1)"""


class Job(msgspec.Struct, frozen=True):
    entry: Unindexed
    item: Item | None  # None if there is nothing to index. A rebuild under way will ask again
    tenant: str
    audience: str
    projection_version: int


class Draft(msgspec.Struct, frozen=True):
    """A passage whose `id` still counts from a `floor` of 0. A message's come in order."""

    entry_id: str
    passage: Passage


async def jobs(tx: Transaction, sizes: tuple[int, int], limit: int, session_id: str | None) -> list[Job]:
    """The newest with a size in this range, so that a fork's history holds up no fresh message."""
    if session_id is None:
        rows = await tx.fetch(f"{_JOBS} ORDER BY u.settled_at DESC LIMIT $3", *sizes, limit)
    else:
        sql = f"{_JOBS} AND u.session_id = $4 ORDER BY u.sequence DESC LIMIT $3"
        rows = await tx.fetch(sql, *sizes, limit, session_id)
    nested = [
        {
            "entry": row[:_ITEM_AT],
            "item": row[_ITEM_AT:-4] if row[_ITEM_AT] and row[-1] else None,
            "tenant": row[-4],
            "audience": row[-3],
            "projection_version": row[-2],
        }
        for row in rows
    ]
    return msgspec.convert(nested, list[Job], strict=False)


async def next_chunk(tx: Transaction, item: Item, after: int) -> Chunk | None:
    rows = await tx.fetch(
        f"{CHUNKS.select} WHERE session_id = $1 AND item_id = $2 AND first_sequence > $3"
        " ORDER BY first_sequence LIMIT 1",
        item.session_id,
        item.id,
        after,
    )
    return CHUNKS.first(rows)


async def add(tx: Transaction, drafts: Sequence[Draft], finished: list[str]) -> set[str]:
    """Add passages, and strike off the `finished` entries. Returns the entries that were still there.

    It locks entries and no head, so no commit of a Session waits for it. Collection deletes the entries
    first, so no passage comes after it.
    """
    wanted = list({*finished, *(draft.entry_id for draft in drafts)})
    locked = await tx.fetch("SELECT id FROM unindexed WHERE id = ANY($1) ORDER BY id FOR UPDATE", wanted)
    if passages := await _placed(tx, drafts):
        sql = f"{PASSAGES.insert} ON CONFLICT (session_id, item_id, number) DO NOTHING"
        await tx.execute_many(sql, [astuple(passage) for passage in sorted(passages, key=lambda p: p.id)])
    if finished:
        await tx.fetch("DELETE FROM unindexed WHERE id = ANY($1)", finished)
    return {row[0] for row in locked}


async def _placed(tx: Transaction, drafts: Sequence[Draft]) -> list[Passage]:
    """Two nodes can pick the same id for messages of one millisecond. One then fails, and tries again."""
    places = {row[0]: row[1:] for row in await tx.fetch(_PLACES, [draft.entry_id for draft in drafts])}
    free: dict[int, int] = {}
    floors: dict[str, int] = {}
    passages = []
    for draft in drafts:
        if draft.entry_id in places:
            start, highest, placed = places[draft.entry_id]
            if placed is None and draft.entry_id not in floors:
                floors[draft.entry_id] = free.setdefault(start, start if highest is None else highest + 1)
                free[start] += draft.passage.id + 1
            floor = floors[draft.entry_id] if placed is None else placed
            passages.append(replace(draft.passage, id=floor + draft.passage.id, floor=floor))
    return passages
