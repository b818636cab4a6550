"""Group commit: the appends of all Sessions share one transaction and one sync.

The committer starts at once when idle and never waits for a batch to fill. It asks each
writer for its append at the last moment, so whatever arrived during one commit is in the next.
On a busy node a round of all Sessions takes a while, so appends that someone waits for go between rounds.

A connection can break during a commit. The heads then tell what landed, and only the rest is sent again.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import islice
from time import monotonic
from typing import NoReturn, Protocol

import msgspec
import trio

from .database import Database, save
from .drivers import Transaction
from .errors import Unavailable
from .queries import events, heads
from .records import Record
from .records.events import Entry
from .records.heads import Head

MAX_APPENDS = 512
MAX_BYTES = 16 * 2**20
SLICE = 16  # appends that are settled, and so sent to their viewers, in one pass of the scheduler
MAX_OVERTAKES = 4  # in one round
RETRY_PAUSE = 0.1
FENCED = "session_fenced"

Step = Callable[[Transaction], Awaitable[object]]


class Append(msgspec.Struct):
    """One Session's part of a batch. It lands whole or not at all."""

    head: Head  # as it stands afterwards; its epoch is the fence
    entries: Sequence[Entry] = ()
    records: Sequence[Record] = ()
    steps: Sequence[Step] = ()  # run last; a neighbour's failure can roll them back and run them again
    new: bool = False  # the Session does not exist yet
    size: int = 0


class Writer(Protocol):
    def take(self) -> Append | None:
        """Hand over all that is pending, or None after giving up."""

    def settle(self, append: Append, error: Exception | None) -> None:
        """Learn the outcome: durable if `error` is None. Called before the next `take`."""


class Committer:
    def __init__(self, database: Database, patience: float = 0) -> None:
        """An outage that is shorter than `patience` seconds only delays the appends."""
        self._database = database
        self._patience = patience
        # Letting other tasks in between slices answers requests sooner, but stretches the round.
        self.callers_wait: Callable[[], bool] = lambda: False
        self.on_commit: Callable[[float], None] = lambda seconds: None
        self._ready: dict[Writer, None] = {}  # in order of arrival
        self._urgent: dict[Writer, None] = {}  # some of those
        self._unsettled: dict[Writer, tuple[Append, Exception | None]] = {}
        self._wakeup = trio.Event()
        self.commits = 0

    def schedule(self, writer: Writer, *, urgent: bool = False) -> None:
        """Have `writer.take` called for a coming batch."""
        self._ready[writer] = None
        if urgent:
            self._urgent[writer] = None
        self._wakeup.set()

    async def run(self) -> NoReturn:
        overtakes = 0
        while True:
            crowded = self._unsettled or len(self._ready) > len(self._urgent) + SLICE
            if self._urgent and crowded and overtakes < MAX_OVERTAKES:
                overtakes += 1
                await self._commit(batch := self._gather(self._urgent))
                for writer, _ in batch:
                    self._settle(writer)
            elif self._unsettled:
                for writer in [*islice(self._unsettled, SLICE)]:
                    self._settle(writer)
                if self._unsettled and self.callers_wait():
                    await trio.lowlevel.checkpoint()
            elif self._ready:
                overtakes = 0
                await self._commit(self._gather(self._urgent | self._ready))
            else:
                await self._wakeup.wait()
                self._wakeup = trio.Event()

    def _gather(self, writers: Iterable[Writer]) -> list[tuple[Writer, Append]]:
        batch: list[tuple[Writer, Append]] = []
        size = 0
        for writer in [*islice(writers, MAX_APPENDS)]:
            self._settle(writer)
            del self._ready[writer]
            self._urgent.pop(writer, None)
            if append := writer.take():
                batch.append((writer, append))
                if (size := size + append.size) >= MAX_BYTES:
                    break
        return batch

    async def _commit(self, batch: list[tuple[Writer, Append]], *, unsure: bool = False) -> None:
        errors: Sequence[Exception | None] = ()
        started = monotonic()
        while batch:
            try:
                errors = await self._database.write(_write, [append for _, append in batch], unsure)
                self.commits += 1
                self.on_commit(monotonic() - started)
            except Unavailable as error:
                if monotonic() - started < self._patience:
                    unsure = True
                    await trio.sleep(RETRY_PAUSE)
                    continue
                errors = [error] * len(batch)
            except Exception as error:
                if len(batch) > 1:  # halving finds the append at fault
                    await self._commit(batch[: len(batch) // 2], unsure=unsure)
                    await self._commit(batch[len(batch) // 2 :], unsure=unsure)
                    return
                errors = [error]
            break
        for (writer, append), outcome in zip(batch, errors, strict=True):
            self._unsettled[writer] = append, outcome

    def _settle(self, writer: Writer) -> None:
        if outcome := self._unsettled.pop(writer, None):
            writer.settle(*outcome)


async def _write(tx: Transaction, appends: list[Append], unsure: bool) -> list[Exception | None]:
    existing = [append.head.session_id for append in appends if not append.new]
    epochs = await heads.lock_epochs(tx, existing) if existing else {}
    # Read under those locks, which an earlier attempt holds until its outcome is settled.
    stored = await heads.by_ids(tx, [append.head.session_id for append in appends]) if unsure else {}
    errors: list[Exception | None] = []
    records: list[Record] = []
    moved: list[Head] = []
    steps: list[Step] = []
    for append in appends:
        head = append.head
        if not append.new and epochs.get(head.session_id) != head.epoch:
            errors.append(Unavailable(FENCED, "The Session has a new owner. Send the request again."))
            continue
        errors.append(None)
        found = stored.get(head.session_id)
        if found and (found.epoch, found.appends) == (
            head.epoch,
            head.appends,
        ):
            continue
        if append.new:
            records.append(head)
        else:
            moved.append(head)
        if append.entries:
            records.append(events.to_row(head.session_id, append.entries))
        records += append.records
        steps += append.steps
    if moved:
        await heads.move(tx, moved)
    await save(tx, records)
    for step in steps:
        await step(tx)
    return errors
