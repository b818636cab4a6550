"""Reducing a deleted Session to its tombstone: ids, counters, times, and the Operations that replays need."""

from typing import Any

from ..drivers import Transaction
from ..schema import TABLES
from ..schema.outputs import ARTIFACTS, SEGMENTS
from ..schema.search import PASSAGES
from ..table import Table

SLICE_ROWS = 128
SLICE_PASSAGES = 16  # each takes thousands of terms out of the search index
SLICE_BYTES = 4 * 2**20

COLLECTED = [table for table in TABLES.values() if table.collected]


async def tables_with_rows(tx: Transaction, session_id: str) -> list[Table[Any]]:
    probes = ", ".join(f"EXISTS (SELECT 1 FROM {table.name} WHERE session_id = $1)" for table in COLLECTED)
    (found,) = await tx.fetch(f"SELECT {probes}", session_id)
    return [table for table, has_rows in zip(COLLECTED, found, strict=True) if has_rows]


async def delete_slice(tx: Transaction, table: Table[Any], session_id: str) -> bool:
    """Delete some of a Session's rows: at least one, and otherwise within `SLICE_BYTES`. False if none."""
    if "size" not in table.fields or table in (SEGMENTS, ARTIFACTS):  # their sizes are those of blobs
        limit = SLICE_PASSAGES if table is PASSAGES else SLICE_ROWS
        return bool(await tx.fetch(table.delete_some(), session_id, limit))
    first = f"FROM {table.name} WHERE session_id = $1 ORDER BY {table.key} LIMIT $2"
    rows = await tx.fetch(f"SELECT size {first}", session_id, SLICE_ROWS)
    count = total = 0
    for (size,) in rows:
        total += size
        count += total <= SLICE_BYTES or not count
    if count:
        sql = f"DELETE FROM {table.name} WHERE ({table.key}) IN (SELECT {table.key} {first})"
        await tx.fetch(sql, session_id, count)
    return bool(count)


async def blank_turns(tx: Transaction, session_id: str, after: int) -> int | None:
    """Take the text out of the next Turns by admission. Returns where to go on, or None at the end."""
    some = "session_id = $1 AND accepted_sequence > $2"
    ((last,),) = await tx.fetch(
        f"SELECT MAX(accepted_sequence) FROM (SELECT accepted_sequence FROM turns WHERE {some}"
        " ORDER BY accepted_sequence LIMIT $3) AS next_turns",
        session_id,
        after,
        SLICE_ROWS,
    )
    if last is None:
        return None
    await tx.fetch(
        f"UPDATE turns SET error_code = NULL, environment_error = NULL WHERE {some}"
        " AND accepted_sequence <= $3 AND (error_code IS NOT NULL OR environment_error IS NOT NULL)",
        session_id,
        after,
        last,
    )
    return int(last)


async def blank_session(tx: Transaction, session_id: str) -> None:
    await tx.fetch(
        "UPDATE sessions SET title = NULL, folded_title = '', agent_state = NULL, pinned_root = NULL,"
        " cwd_relative = '.', launch = NULL WHERE id = $1",
        session_id,
    )
