"""Finding passages by their terms: the one query that each database spells in its own way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..drivers import Transaction
from ..records.search import Passage
from ..schema.search import PASSAGES, VECTOR

Condition = Sequence[Sequence[Sequence[str]]]
"""All of these, each by any of its choices, each with all of its terms. A term is letters and digits."""

FEW = 1000  # matches that are cheap to sort
RECENT, FAR = 500, 20_000  # passages in the first scan, and in the last resort's
BYTES_PER_PASSAGE = 256  # of terms. A scan of longer ones takes fewer
BRIEFLY_MS, AT_LENGTH_MS = 100, 500  # for GIN
MAX_SCOPES = 16  # GIN tries every choice on every match, so with more the Sessions' rows decide
TIMED_OUT = "57014"

_ALIVE = "(SELECT deleted_at IS NULL FROM sessions WHERE sessions.id = session_id)"
_WANTED = """(
    SELECT deleted_at IS NULL AND (CAST($5 AS TEXT[]) IS NULL OR audience IN (SELECT unnest($5)))
    FROM sessions WHERE sessions.id = session_id)"""
_MATCHES = f"{VECTOR} @@ CAST(CAST($1 AS TEXT) AS tsquery)"
# `id + 0` keeps the primary key out of the plan.
_BY_INDEX = f"""
WITH found AS MATERIALIZED (SELECT id, session_id FROM passages WHERE {_MATCHES} AND id + 0 < $2 LIMIT $4)
SELECT (SELECT COUNT(*) FROM found), ARRAY(
    SELECT id FROM (SELECT * FROM found ORDER BY id DESC OFFSET 0) AS sorted WHERE {_WANTED} LIMIT $3)"""
_BY_SCAN = f"""
SELECT reached, ARRAY(
    SELECT id FROM (
        SELECT id, session_id, terms FROM passages WHERE id >= reached AND id < $2 ORDER BY id DESC OFFSET 0
    ) AS recent WHERE {_MATCHES} AND {_WANTED} LIMIT $3)
FROM (
    SELECT MIN(id) AS reached FROM (
        SELECT id, SUM(octet_length(terms)) OVER (ORDER BY id DESC) - octet_length(terms) AS bytes_before
        FROM passages WHERE id < $2 ORDER BY id DESC LIMIT $4
    ) AS sized WHERE bytes_before < $4 * {BYTES_PER_PASSAGE}) AS extent"""
_BY_FTS = f"""
SELECT p.id FROM passages_by_term($1) AS found CROSS JOIN passages p ON p.id = found.rowid
WHERE found.rowid < $2 AND {_ALIVE} ORDER BY found.rowid DESC LIMIT $3"""


class Found(NamedTuple):
    passages: list[Passage]  # highest id first, and without `terms`
    stopped_at: int | None = None  # the last id looked at, if it was too dear to go on


async def newest(tx: Transaction, words: Condition, scopes: dict[str, str], before: int, limit: int) -> Found:
    """Matches in Sessions that are not deleted. Needs a snapshot.

    `scopes` has the term of one Session, or of each audience, to look in. If it is empty, all are.
    """
    by_row = tx.dialect == "postgres" and len(scopes) > MAX_SCOPES
    condition = [*words, [[term] for term in scopes.values()]] if scopes and not by_row else words
    if tx.dialect == "sqlite":
        rows = await tx.fetch(_BY_FTS, _spell(condition, " AND ", " OR "), before, limit)
        ids, stopped_at = [row[0] for row in rows], None
    else:
        audiences = [*scopes] if by_row else None
        ids, stopped_at = await _newest_in_postgres(tx, _spell(condition, "&", "|"), audiences, before, limit)
    columns = PASSAGES.columns.removesuffix("terms") + "''"
    rows = await tx.fetch(f"SELECT {columns} FROM passages WHERE id = ANY($1)", ids) if ids else []
    return Found(sorted(PASSAGES.decode(rows), key=lambda passage: -passage.id), stopped_at)


async def _newest_in_postgres(
    tx: Transaction, query: str, audiences: list[str] | None, before: int, limit: int
) -> tuple[list[int], int | None]:
    """GIN lists all matches, in no order, before it gives one. So it is given only so much time, and
    where the matches are many, the newest are sought by a scan.
    """
    for patience, most, extent in (BRIEFLY_MS, FEW, RECENT), (AT_LENGTH_MS, None, FAR):
        listed = await _within(tx, patience, _BY_INDEX, query, before, limit, most, audiences)
        if listed and listed[0] != most:
            return listed[1], None
        ((reached, ids),) = await tx.fetch(_BY_SCAN, query, before, limit, extent, audiences)
        if len(ids) == limit:
            return ids, None
    return ids, reached


async def _within(tx: Transaction, milliseconds: int, sql: str, *args: Any) -> Sequence[Any] | None:
    """The one row of a query through GIN, or None if it takes longer."""
    settings = "SELECT set_config('enable_bitmapscan', 'on', TRUE), set_config('statement_timeout', $1, TRUE)"
    try:
        await tx.fetch(settings, str(milliseconds))
        (row,) = await tx.fetch(sql, *args)
        await tx.fetch("SET LOCAL statement_timeout TO DEFAULT")
        return row
    except Exception as error:
        if getattr(error, "sqlstate", None) != TIMED_OUT:
            raise
    await tx.fetch("ROLLBACK AND CHAIN")
    return None


def _spell(condition: Condition, both: str, either: str) -> str:
    return both.join(
        f"({either.join(f'({both.join(terms)})' for terms in choices)})" for choices in condition
    )
