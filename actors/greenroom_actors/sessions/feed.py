"""The readers' end of a Session's event log. It shows only what is on disk, and outlives the actor.

A commit is encoded once for each wire format and offered to every viewer that is waiting for it.
Anyone else reads from its own cursor: from the unprojected tail in memory, else from the database.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from greenroom_storage.database import Database, Query
from greenroom_storage.errors import Conflict
from greenroom_storage.records.events import Entry, Sendable, entries_between

from .lifecycle import session_not_found

Encoder = Callable[[str, Sequence[Sendable]], bytes]
"""Turns a Session's entries into one wire format."""

E = TypeVar("E", bound=Sendable, covariant=True)

TAIL_SIZE = 2 * 2**20
EVENT_OVERHEAD = 64
# Bytes written from within one commit; viewers past it write from their own tasks.
OFFER_BUDGET = 8 * 2**20
OFFER_OVERHEAD = 4096


class Batch(Generic[E]):
    __slots__ = ("_encoded", "_session_id", "after", "entries", "last_sequence", "size")

    def __init__(self, session_id: str, entries: Sequence[E], size: int = 0) -> None:
        self._session_id = session_id
        self._encoded: dict[Encoder, bytes] = {}
        self.entries = entries
        self.after = entries[0].sequence - 1
        self.last_sequence = entries[-1].last_sequence
        self.size = size + EVENT_OVERHEAD * (self.last_sequence - self.after)

    def encode(self, encoder: Encoder) -> bytes:
        if (data := self._encoded.get(encoder)) is None:
            data = self._encoded[encoder] = encoder(self._session_id, self.entries)
        return data

    def forget_encodings(self) -> None:
        self._encoded.clear()


class Follower(Protocol):
    def offer(self, batch: Batch[Entry]) -> int:
        """Take the batch if that needs no waiting, else wake up. Returns the bytes taken."""

    def wake(self) -> None: ...


def cursor_expired(replay_floor: int, covered_sequence: int) -> Conflict:
    return Conflict(
        "cursor_expired",
        "That cursor is below the replay floor. Reload the transcript, then resume after its coverage.",
        replay_floor_sequence=replay_floor,
        snapshot_through_sequence=covered_sequence,
    )


class Feed:
    def __init__(self, session_id: str, database: Database) -> None:
        self.session_id = session_id
        self.last_sequence = 0  # 0 until someone has read it from the database
        self.deleted = False
        self.followers: set[Follower] = set()
        self.tail_size = 0
        self.on_publish: Callable[[str], None] | None = None
        self._database = database
        self._tail: deque[Batch[Entry]] = deque()

    def advance(self, last_sequence: int, *, deleted: bool) -> None:
        """Learn of events that are on disk but did not come through `publish`."""
        self.deleted |= deleted
        if last_sequence > self.last_sequence:
            self.trim(self.last_sequence)
            self.last_sequence = last_sequence
            for follower in self.followers:
                follower.wake()

    def publish(self, batch: Batch[Entry], *, deleted: bool) -> None:
        if self.on_publish:
            self.on_publish(self.session_id)
        if batch.after != self.last_sequence:
            self.advance(batch.last_sequence, deleted=deleted)
            return
        if self._tail:
            self._tail[-1].forget_encodings()
        self._tail.append(batch)
        self.tail_size += batch.size
        while self.tail_size > TAIL_SIZE:
            self.trim(self._tail[0].last_sequence)
        self.last_sequence = batch.last_sequence
        self.deleted = deleted
        budget = 0 if deleted else OFFER_BUDGET
        for follower in self.followers:
            if budget > 0:
                budget -= follower.offer(batch) + OFFER_OVERHEAD
            else:
                follower.wake()

    def trim(self, through: int) -> None:
        while self._tail and self._tail[0].last_sequence <= through:
            self.tail_size -= self._tail.popleft().size

    async def read(
        self, query: Query[[str, int, int], tuple[list[E], int]], after: int, limit: int
    ) -> tuple[Batch[Entry | E], int]:
        """The next events past `after`, which must exist, and the replay floor (0 from memory).

        `query` is one of `events`, for those that have left the tail.
        """
        if self._tail and self._tail[0].after <= after:
            if self._tail[-1].after == after:
                return self._tail[-1], 0
            recent = (e for batch in self._tail if batch.last_sequence > after for e in batch.entries)
            return Batch(self.session_id, entries_between(recent, after, after + limit)), 0
        entries, floor = await self._database.read(query, self.session_id, after, limit)
        count = sum(entry.last_sequence - entry.sequence + 1 for entry in entries)
        if not entries or entries[-1].last_sequence != after + count:
            raise session_not_found()  # deleted, and collected faster than this reader reads
        return Batch(self.session_id, entries), floor
