"""Reading and writing the event log."""

from collections.abc import Sequence

import msgspec

from ..drivers import Transaction
from ..records.events import Entry, Event, EventRow, Sendable, StoredDeltas, entries_between

MAX_ROWS = 256
MAX_BYTES = 2**20

decode = msgspec.json.Decoder(list[Entry]).decode
_decode_around_texts = msgspec.json.Decoder(list[Event | StoredDeltas]).decode

# The inner selects look at sizes alone, so a read never loads a body that it will not return.
_READ = f"""
SELECT (SELECT replay_floor FROM heads WHERE session_id = $1), first_sequence, last_sequence, body FROM events
WHERE session_id = $1 AND last_sequence > $2 AND last_sequence <= (
    SELECT MAX(last_sequence) FROM (
        SELECT last_sequence, first_sequence, SUM(size) OVER (ORDER BY last_sequence) - size AS skipped
        FROM (
            SELECT last_sequence, first_sequence, size FROM events
            WHERE session_id = $1 AND last_sequence > $2 ORDER BY last_sequence LIMIT $4
        ) AS next_rows
    ) AS measured WHERE skipped < {MAX_BYTES} AND first_sequence <= $3
) ORDER BY last_sequence"""


def to_row(session_id: str, entries: Sequence[Entry]) -> EventRow:
    body = msgspec.json.encode(entries)
    return EventRow(session_id, entries[-1].last_sequence, entries[0].sequence, len(body), body)


async def read(tx: Transaction, session_id: str, after: int, limit: int) -> tuple[list[Entry], int]:
    """Up to `limit` events past `after`, fewer if they are large, and the replay floor (0 without events)."""
    rows = await tx.fetch(_READ, session_id, after, after + limit, min(limit, MAX_ROWS))
    entries = (entry for *_, body in rows for entry in decode(body))
    return entries_between(entries, after, after + limit), rows[0][0] if rows else 0


async def read_to_send(
    tx: Transaction, session_id: str, after: int, limit: int
) -> tuple[list[Sendable], int]:
    """As `read`, but it decodes texts only where it must cut a row."""
    rows = await tx.fetch(_READ, session_id, after, after + limit, min(limit, MAX_ROWS))
    entries: list[Sendable] = []
    for _, first, last, body in rows:
        if first > after and last <= after + limit:
            whole = _decode_around_texts(body)
            for entry in reversed(whole):
                if isinstance(entry, StoredDeltas):
                    entry.last_sequence = last
                last = entry.sequence - 1
            entries += whole
        elif first <= after or not entries:  # a later row can wait for the next read, and go whole
            entries += entries_between(decode(body), after, after + limit)
    return entries, rows[0][0] if rows else 0
