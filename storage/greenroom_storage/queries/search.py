"""Finding passages by their terms: the one query that each database spells in its own way."""

from collections.abc import Sequence

from ..drivers import Transaction
from ..records.search import Passage
from ..schema.search import PASSAGES, VECTOR

Condition = Sequence[Sequence[Sequence[str]]]
"""All of these, each by any of its choices, each with all of its terms. A term is letters and digits."""

FEW = 1000  # matches that are cheap to sort
RECENT = 500  # passages that are cheap to scan

_ALIVE = "(SELECT deleted_at IS NULL FROM sessions WHERE sessions.id = session_id)"
_MATCHES = f"{VECTOR} @@ CAST(CAST($1 AS TEXT) AS tsquery)"
# `id + 0` keeps the primary key out of the plan.
_BY_INDEX = f"""
WITH found AS MATERIALIZED (SELECT id, session_id FROM passages WHERE {_MATCHES} AND id + 0 < $2 LIMIT $4)
SELECT (SELECT COUNT(*) FROM found), ARRAY(
    SELECT id FROM (SELECT * FROM found ORDER BY id DESC OFFSET 0) AS sorted WHERE {_ALIVE} LIMIT $3)"""
_BY_SCAN = f"""
SELECT id FROM (SELECT id, session_id, terms FROM passages WHERE id < $2 ORDER BY id DESC LIMIT $4) AS recent
WHERE {_MATCHES} AND {_ALIVE} LIMIT $3"""
_BY_FTS = f"""
SELECT p.id FROM passages_by_term($1) AS found CROSS JOIN passages p ON p.id = found.rowid
WHERE found.rowid < $2 AND {_ALIVE} ORDER BY found.rowid DESC LIMIT $3"""


async def newest(tx: Transaction, condition: Condition, before: int, limit: int) -> list[Passage]:
    """Matches in Sessions that are not deleted, highest id first and without `terms`. Needs a snapshot."""
    find = _newest_in_sqlite if tx.dialect == "sqlite" else _newest_in_postgres
    if not (ids := await find(tx, condition, before, limit)):
        return []
    columns = PASSAGES.columns.removesuffix("terms") + "''"
    rows = await tx.fetch(f"SELECT {columns} FROM passages WHERE id = ANY($1)", ids)
    return sorted(PASSAGES.decode(rows), key=lambda passage: -passage.id)


async def _newest_in_sqlite(tx: Transaction, condition: Condition, before: int, limit: int) -> list[int]:
    return [row[0] for row in await tx.fetch(_BY_FTS, _spell(condition, " AND ", " OR "), before, limit)]


async def _newest_in_postgres(tx: Transaction, condition: Condition, before: int, limit: int) -> list[int]:
    """GIN gives matches in no order, so where they are many, the newest are sought by a scan first."""
    args = _spell(condition, "&", "|"), before, limit
    await tx.fetch("SET LOCAL enable_bitmapscan = on")
    ((count, ids),) = await tx.fetch(_BY_INDEX, *args, FEW)
    if count == FEW:
        ids = [row[0] for row in await tx.fetch(_BY_SCAN, *args, RECENT)]
        if len(ids) < limit:
            ((_, ids),) = await tx.fetch(_BY_INDEX, *args, None)
    return list(ids)


def _spell(condition: Condition, both: str, either: str) -> str:
    return both.join(
        f"({either.join(f'({both.join(terms)})' for terms in choices)})" for choices in condition
    )
