"""The owner's end of a Session's event log: it numbers events and queues them for the committer.

Everything queued between two `await`s lands in one transaction. After a failed commit the numbers
already given out are worthless, so the log is broken for good and its actor restarts from the database.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import trio
from msgspec.structs import replace

from greenroom_storage.committer import Append, Committer, Step
from greenroom_storage.errors import Unavailable
from greenroom_storage.records import Record
from greenroom_storage.records.events import Deltas, Entry, Event, PartType
from greenroom_storage.records.heads import Head
from greenroom_storage.values import now_ms

from ..supervision.signals import Signal

# A producer parks at either bound. That caps memory, and hands the GIL to the database threads.
MAX_PENDING_EVENTS = 4096
MAX_PENDING_SIZE = 256 * 2**10


class Log:
    def __init__(
        self, head: Head, committer: Committer, on_commit: Callable[[Append], None], *, new: bool = False
    ) -> None:
        self.head = head  # as it will stand, but for `last_sequence`
        self.last_sequence = head.last_sequence
        self.new = new
        self._committer = committer
        self._on_commit = on_commit
        self._entries: list[Entry] = []
        self._records: list[Record] = []
        self._steps: list[Step] = []
        self._size = 0
        self._full_at = self.last_sequence + MAX_PENDING_EVENTS
        self._part: Deltas | None = None  # the last entry, if the next delta could continue its Part
        self._interrupted: tuple[int, Deltas | None] = (0, None)  # the last announcement, and its Part
        self.scheduled = self.full = False
        self._taken = self._durable = 0  # appends so far
        self._progress = Signal()
        self._failure: Exception | None = None
        self._broken = trio.Event()

    def emit(
        self, type: str, turn_id: str | None = None, data: dict[str, Any] | None = None, size: int = 0
    ) -> int:
        """Queue an event; returns its sequence. `data` must be clean JSON; give `size` if it is large."""
        self.last_sequence += 1
        self._entries.append(Event(self.last_sequence, now_ms(), type, turn_id, data or {}))
        self._size += size
        self._part = None
        self.full = self.last_sequence >= self._full_at or self._size >= MAX_PENDING_SIZE
        self.scheduled = True
        self._committer.schedule(self, urgent=True)  # unlike a delta, it is often a command's answer
        return self.last_sequence

    def announce(self, type: str, data: dict[str, Any]) -> int:
        """Queue an event of the Session that may fall in mid-word, so the next delta continues its Part."""
        part = self._part or self._part_before(self.last_sequence + 1)
        self._interrupted = (self.emit(type, None, data), part)
        return self.last_sequence

    def _part_before(self, sequence: int) -> Deltas | None:
        """The Part that only announcements separate from the event `sequence`."""
        announced, part = self._interrupted
        return part if announced == sequence - 1 else None

    def emit_delta(self, turn_id: str, part_type: PartType, text: str) -> None:
        self.last_sequence += 1
        self._size += len(text)
        part = self._part if self._part is not None and self._part.part_type == part_type else None
        if part is not None and self._entries:
            part.texts.append(text)
        else:
            part = part or self._part_before(self.last_sequence)
            part_sequence = part.part_sequence if part and part.part_type == part_type else self.last_sequence
            self._part = Deltas(self.last_sequence, now_ms(), part_type, turn_id, part_sequence, [text])
            self._entries.append(self._part)
            self._schedule()
        self.full = self.last_sequence >= self._full_at or self._size >= MAX_PENDING_SIZE

    def end_part(self) -> None:
        """Have the next delta start a Part, so that it can be withdrawn without the ones before."""
        self._part, self._interrupted = None, (0, None)

    def save(self, *records: Record) -> None:
        self._records += records
        self._schedule()

    def run_step(self, step: Step) -> None:
        """Have a query run in the same transaction. If it raises, the log breaks."""
        self._steps.append(step)
        self._schedule()

    def move_head(self, **fields: Any) -> None:
        self.head = replace(self.head, **fields)
        self._schedule()

    async def wait_room(self) -> None:
        while self.full:
            await self._wait_progress()

    async def wait_durable(self) -> None:
        """Return once all that is queued by now is on disk. Cancelling this withdraws nothing."""
        target = self._taken + self.scheduled
        while self._durable < target:
            await self._wait_progress()

    async def wait_broken(self) -> NoReturn:
        await self._broken.wait()
        assert self._failure is not None
        raise self._failure

    def close(self) -> None:
        """Drop what the committer has not taken yet."""
        self._break(session_restarting())

    async def _wait_progress(self) -> None:
        if self._failure is not None:
            raise self._failure
        await self._progress.wait()

    def _schedule(self) -> None:
        if not self.scheduled:
            self.scheduled = True
            self._committer.schedule(self)

    def _break(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._broken.set()
        self._progress.notify()

    def take(self) -> Append | None:
        if self._failure is not None:
            return None
        self.head = replace(self.head, last_sequence=self.last_sequence, appends=self.head.appends + 1)
        append = Append(self.head, self._entries, self._records, self._steps, self.new, self._size)
        self._entries, self._records, self._steps, self._size = [], [], [], 0
        self._full_at = self.last_sequence + MAX_PENDING_EVENTS
        self.new = self.scheduled = self.full = False
        self._taken += 1
        self._progress.notify()
        return append

    def settle(self, append: Append, error: Exception | None) -> None:
        if error is None:
            self._durable += 1
            self._progress.notify()
            try:
                self._on_commit(append)
            except Exception as fault:  # one Session's, so it must not reach the committer
                error = fault
        if error is not None:
            self._break(error)


def session_restarting() -> Unavailable:
    return Unavailable("session_restarting", "The Session is restarting. Send the request again.")
