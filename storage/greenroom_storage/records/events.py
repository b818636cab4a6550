"""The event log. A row holds the consecutive entries of one commit."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from . import Record

PartType = Literal["output_text", "reasoning"]


class Event(msgspec.Struct, array_like=True, tag_field="entry", tag="event"):
    sequence: int
    created_at: int
    type: str
    turn_id: str | None
    data: dict[str, Any]

    @property
    def last_sequence(self) -> int:
        return self.sequence


class Deltas(msgspec.Struct, array_like=True, tag_field="entry", tag="deltas"):
    """Consecutive delta events of one Part. They differ in text alone, so the rest is stored once."""

    sequence: int
    created_at: int
    part_type: PartType
    turn_id: str
    part_sequence: int  # of the Part's first delta, which may be in an earlier entry
    texts: list[str]

    @property
    def last_sequence(self) -> int:
        return self.sequence + len(self.texts) - 1


class StoredDeltas(msgspec.Struct, array_like=True, tag_field="entry", tag="deltas"):
    """Deltas that are only passed on, so their texts stay JSON."""

    sequence: int
    created_at: int
    part_type: PartType
    turn_id: str
    part_sequence: int
    texts: msgspec.Raw
    last_sequence: int = 0  # not stored: the reader knows it from what follows


Entry = Event | Deltas
Sendable = Entry | StoredDeltas


class EventRow(Record, frozen=True):
    session_id: str
    last_sequence: int
    first_sequence: int
    size: int
    body: bytes  # JSON: a list of entries


def entries_between(entries: Iterable[Entry], after: int, through: int) -> list[Entry]:
    """The events with `after < sequence <= through`."""
    kept = []
    for entry in entries:
        if entry.last_sequence <= after or entry.sequence > through:
            continue
        if isinstance(entry, Deltas) and (entry.sequence <= after or entry.last_sequence > through):
            first = max(entry.sequence, after + 1)
            texts = entry.texts[first - entry.sequence : through - entry.sequence + 1]
            entry = msgspec.structs.replace(entry, sequence=first, texts=texts)
        kept.append(entry)
    return kept
