"""What agents remember: appended, read a page at a time from either end, and copied into forks."""

from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import astuple, replace

from ..drivers import Transaction
from ..records.memories import Memory
from ..schema.memories import MEMORIES

MAX_ROWS = 128
MAX_BYTES = 2**20


async def append(
    tx: Transaction, session_id: str, turn_id: str, sequence: int, bodies: Sequence[bytes]
) -> None:
    ((last,),) = await tx.fetch("SELECT MAX(number) FROM memories WHERE session_id = $1", session_id)
    rows = [
        astuple(Memory(session_id, number, turn_id, sequence, len(body), body))
        for number, body in enumerate(bodies, (last or 0) + 1)
    ]
    await tx.execute_many(MEMORIES.insert, rows)


async def page(tx: Transaction, session_id: str, past: int, *, forward: bool) -> list[Memory]:
    """The next ones beyond number `past`: at least one if there is any, and otherwise within `MAX_BYTES`."""
    beyond, order = (">", "ASC") if forward else ("<", "DESC")
    span = f"WHERE session_id = $1 AND number {beyond} $2 ORDER BY number {order} LIMIT $3"
    sizes = await tx.fetch(f"SELECT size FROM memories {span}", session_id, past, MAX_ROWS)
    count = sum(total <= MAX_BYTES for total in accumulate(size for (size,) in sizes))
    return MEMORIES.decode(await tx.fetch(f"{MEMORIES.select} {span}", session_id, past, count or 1))


async def copy_slice(tx: Transaction, source_id: str, target_id: str, through_sequence: int) -> bool:
    """Copy some more of what `source_id` remembered by that event. False if nothing was left."""
    ((last,),) = await tx.fetch("SELECT MAX(number) FROM memories WHERE session_id = $1", target_id)
    found = await page(tx, source_id, last or 0, forward=True)
    rows = [astuple(replace(m, session_id=target_id)) for m in found if m.sequence <= through_sequence]
    if rows:
        await tx.execute_many(MEMORIES.insert, rows)
    return bool(rows)
