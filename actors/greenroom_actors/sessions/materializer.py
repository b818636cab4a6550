"""Folds committed events into Items, behind the log and off the token path.

Rows and `covered_sequence` move in one fenced commit, which also leaves ended Turns for the search
indexer. It waits a little to write fewer, larger chunks, but not at a Turn's end, for a large backlog,
or for a reader.
"""

import random
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import events, items
from greenroom_storage.records.events import Entry, Event
from greenroom_storage.records.items import Chunk, Item

from ..projection.bodies import PAGE_BUDGET
from ..projection.fold import RECONCILED, TURN_ENDINGS, Needs, fold, needs
from ..search.backlog import settled_messages
from ..supervision.courtesy import give_way
from ..supervision.signals import Signal
from .feed import TAIL_SIZE, Feed
from .log import Log

DELAY = 1.0
SLICE_EVENTS = 16_384
FOLD_ENTRIES = 256  # a few milliseconds of the event loop
CLEAR_ROWS = 512


class Coverage:
    """How far Items reach, and how far someone wants them to. Outlives the actor, like the feed."""

    def __init__(self) -> None:
        self.covered = 0
        self.wanted = 0
        self.demand = Signal()
        self.supply = Signal()

    def want(self, sequence: int) -> None:
        self.wanted = max(self.wanted, sequence)
        self.demand.notify()

    async def wait_for(self, sequence: int) -> None:
        self.want(sequence)
        while self.covered < sequence:
            await self.supply.wait()


class Materializer:
    def __init__(self, database: Database, log: Log, feed: Feed, coverage: Coverage) -> None:
        self._database = database
        self._log = log
        self._feed = feed
        self._coverage = coverage
        self._behind = Signal()
        self._writing = trio.Lock()
        self._growing: dict[str, Item] = {}  # the message being streamed, to spare a read for each chunk
        # With nothing covered, rows may be left from a rebuild that a crash cut short.
        self._must_clear = log.head.covered_sequence == 0 and not log.new
        self._announce()
        coverage.want(log.last_sequence)

    def notice(self, entries: Sequence[Entry]) -> None:
        self._behind.notify()
        if self._feed.tail_size > TAIL_SIZE // 2 or any(
            isinstance(entry, Event) and (entry.type in TURN_ENDINGS or entry.type == RECONCILED)
            for entry in entries
        ):
            self._coverage.want(entries[-1].last_sequence)

    async def run(self) -> NoReturn:
        coverage = self._coverage
        while True:
            while coverage.covered >= self._feed.last_sequence:
                await self._behind.wait()
            with trio.move_on_after(
                DELAY * random.uniform(0.5, 1)
            ):  # or Sessions that began together fold together
                while coverage.wanted <= coverage.covered:
                    await coverage.demand.wait()
            coverage.wanted = max(coverage.wanted, self._feed.last_sequence)
            async with self._writing:
                await (self._clear_slice() if self._must_clear else self._fold_slice())

    async def rebuild(self) -> None:
        """Start over from the first event. Durable on return; the folding follows."""
        async with self._writing:
            self._must_clear = True
            self._growing = {}
            await self._commit(0, versions=1)
            self._coverage.want(self._feed.last_sequence)
            self._behind.notify()

    async def _clear_slice(self) -> None:
        session_id = self._feed.session_id
        self._must_clear = await self._database.read(items.exist, session_id)
        if self._must_clear:
            self._log.run_step(partial(items.clear_slice, session_id=session_id, limit=CLEAR_ROWS))
            await self._log.wait_durable()

    async def _fold_slice(self) -> None:
        batch, _ = await self._feed.read(events.read, self._coverage.covered, SLICE_EVENTS)
        for start in range(0, len(batch.entries), FOLD_ENTRIES):
            if start:
                await give_way()
            await self._fold(batch.entries[start : start + FOLD_ENTRIES])

    async def _fold(self, entries: Sequence[Entry]) -> None:
        session_id, through = self._feed.session_id, entries[-1].last_sequence
        wanted = needs(entries)
        stored: list[Item] = list(self._growing.values())
        chunks: list[Chunk] = []
        if wanted.turn_ids or wanted.item_ids - self._growing.keys():
            stored, chunks = await self._database.read(_load, session_id, wanted)
        changes = fold(session_id, stored, chunks, entries)
        self._log.save(*changes.records, *settled_messages(self._log.head, entries))
        if changes.dropped_items or changes.dropped_chunks:
            self._log.run_step(
                lambda tx: items.drop(tx, session_id, changes.dropped_items, changes.dropped_chunks)
            )
        self._growing = {
            item.id: item
            for item in changes.records
            if isinstance(item, Item) and item.chunked and item.status == "in_progress"
        }
        await self._commit(through, versions=changes.retractions)
        # The newest batch stays for viewers that have been woken for it.
        self._feed.trim(through - 1)

    async def _commit(self, covered: int, versions: int) -> None:
        version = self._log.head.projection_version + versions
        self._log.move_head(covered_sequence=covered, projection_version=version)
        await self._log.wait_durable()
        self._announce()

    def _announce(self) -> None:
        self._coverage.covered = self._log.head.covered_sequence
        self._coverage.supply.notify()


async def _load(tx: Transaction, session_id: str, wanted: Needs) -> tuple[list[Item], list[Chunk]]:
    found = await items.to_change(tx, session_id, list(wanted.item_ids), list(wanted.turn_ids))
    ending = {item.id: item for item in found if item.chunked and item.turn_id in wanted.turn_ids}
    small = [item.id for item in ending.values() if item.size <= PAGE_BUDGET]
    chunks = await items.chunks(tx, session_id, small)
    chunks += await items.chunks(tx, session_id, [i for i in ending if i not in small], text=False)
    return found, chunks
