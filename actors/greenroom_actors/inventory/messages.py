"""The event log, folded again and held against the stored Items.

Each slice of the log is read together with the Items that begin in it. A Session is folded only as far as
it was covered when its first slice was read, and an Item that has changed since then is left alone.
"""

import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from itertools import groupby, pairwise

import msgspec
from msgspec.structs import replace

from greenroom_storage.drivers import Transaction
from greenroom_storage.queries.audit import Scanned, lookups
from greenroom_storage.records.events import Entry, Event, EventRow, entries_between
from greenroom_storage.records.items import Chunk, Item
from greenroom_storage.schema.items import ITEMS
from greenroom_storage.table import Row, Table

from ..projection.bodies import PAGE_BUDGET
from ..projection.fold import TURN_ENDINGS, fold
from .audit import Audit
from .rows import Fault, Found, Reader, measure

Texts = dict[tuple[int, str], int]
"""The CRC of each Part's text, by its first sequence and its type. It does not depend on the chunks."""

_decode = msgspec.json.Decoder(list[Entry]).decode


def _add_text(texts: Texts, chunk: Chunk) -> None:
    part = chunk.part_sequence, chunk.part_type
    texts[part] = zlib.crc32(chunk.text.encode(), texts.get(part, 0))


class _Refold:
    """One Session. It holds the Items of one Turn, and no more text than the materializer does."""

    def __init__(self, session_id: str, covered: int, version: int) -> None:
        self.session_id, self.covered, self.version = session_id, covered, version
        self.position = 0
        self.abandoned = False
        self.stored: dict[str, Item] = {}
        self._items: dict[str, Item] = {}
        self._chunks: list[Chunk] = []
        self._texts: defaultdict[str, Texts] = defaultdict(dict)
        self._open_turn: str | None = None

    def advance(self, entries: Sequence[Entry]) -> None:
        changes = fold(self.session_id, self._items.values(), self._chunks, entries)
        dropped = {chunk.first_sequence for chunk in changes.dropped_chunks}
        self._chunks = [chunk for chunk in self._chunks if chunk.first_sequence not in dropped]
        for item_id in changes.dropped_items:
            del self._items[item_id]
        for record in changes.records:
            if isinstance(record, Item):
                self._items[record.id] = record
            elif isinstance(record, Chunk):
                _add_text(self._texts[record.item_id], record)
                large = self._items[record.item_id].size > PAGE_BUDGET
                self._chunks.append(replace(record, text="") if large else record)
        for entry in entries:
            if isinstance(entry, Event) and entry.type == "turn.accepted":
                self._open_turn = entry.turn_id
            elif isinstance(entry, Event) and entry.type in TURN_ENDINGS and entry.turn_id == self._open_turn:
                self._open_turn = None
        self.position = entries[-1].last_sequence

    def take_final(self) -> Iterator[tuple[Item | None, Item | None, Texts]]:
        """The Items that no later event changes: as the log gives each, as it is stored, and its text."""
        done = self.position == self.covered
        for item_id in self._items.keys() | self.stored.keys():
            folded, stored = self._items.get(item_id), self.stored.get(item_id)
            moving = stored is not None and stored.last_sequence > self.position
            if not done and (moving or (folded and folded.turn_id == self._open_turn)):
                continue
            self._items.pop(item_id, None)
            self.stored.pop(item_id, None)
            texts: Texts = {}
            if all_texts := self._texts.pop(item_id, None):
                kept = {(c.part_sequence, c.part_type) for c in self._chunks if c.item_id == item_id}
                texts = {part: crc for part, crc in all_texts.items() if part in kept}  # less any retracted
                self._chunks = [chunk for chunk in self._chunks if chunk.item_id != item_id]
            if not moving:
                yield folded, stored, texts


class Events(Reader[EventRow]):
    def __init__(self, audit: Audit, table: Table[EventRow]) -> None:
        super().__init__(audit, table)
        self._refold: _Refold | None = None
        self._born: Sequence[Row] = ()
        self._entries: dict[tuple[str, int], list[Entry]] = {}
        self._chunked: list[tuple[Item, int, Texts]] = []

    async def slices(self) -> AsyncGenerator[None]:
        async for _ in super().slices():
            yield
            while self._chunked:
                await self._check_chunks(*self._chunked.pop())
                yield

    async def scan(self, tx: Transaction, after: Row) -> tuple[list[Scanned], bool]:
        scanned, more = await super().scan(tx, after)
        if scanned:
            self._born = await lookups.items_born(
                tx, after or ("", 0), scanned[-1].key, self.audit.session_id
            )
        return scanned, more

    def faults(self, record: EventRow, beside: Row) -> Iterator[Fault]:
        yield from measure(record.body, record.size)
        self._entries[record.session_id, record.last_sequence] = entries = _decode(record.body)
        spans = [(entry.sequence, entry.last_sequence) for entry in entries]
        spans = [(0, record.first_sequence - 1), *spans, (record.last_sequence + 1, 0)]
        if any(last + 1 != first for (_, last), (first, _) in pairwise(spans)):
            yield "log_gap", "Its events are not those of its sequences."

    async def check(self, found: list[Found[EventRow]]) -> None:
        await self.audit.work(self._fold, found)

    def _fold(self, found: list[Found[EventRow]]) -> None:
        born: defaultdict[str, list[Item]] = defaultdict(list)
        unreadable = set()  # the pass over the Items names those
        for row in self._born:
            try:
                born[row[0]] += ITEMS.decode([row])
            except msgspec.ValidationError:
                unreadable.add(row[0])
        for session_id, group in groupby(found, key=lambda row: row.record.session_id):
            rows = list(group)
            covered, version = rows[0].beside
            if self._refold is None or self._refold.session_id != session_id:
                self._refold = _Refold(session_id, covered or 0, version)
            refold = self._refold
            logged = [entry for row, _ in rows for entry in self._entries[session_id, row.last_sequence]]
            entries = entries_between(logged, refold.position, refold.covered)
            # A new version means that the Items are being made again. A gap has its own blocker.
            ends = [refold.position, *(entry.last_sequence for entry in entries)]
            gap = any(entry.sequence != end + 1 for entry, end in zip(entries, ends, strict=False))
            refold.abandoned |= version != refold.version or gap or session_id in unreadable
            if entries and not refold.abandoned:
                refold.stored |= {item.id: item for item in born[session_id]}
                self._advance(refold, entries)
        self._entries.clear()

    def _advance(self, refold: _Refold, entries: list[Entry]) -> None:
        def block(item: Item, code: str, detail: str) -> None:
            self.audit.block(refold.session_id, ITEMS.name, item.id, code, detail)

        try:
            refold.advance(entries)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            detail = f"An event from here on lacks what its type must have: {error!r}."
            self.audit.block(refold.session_id, self.table.name, entries[0].sequence, "malformed_row", detail)
            refold.abandoned = True
            return
        for folded, stored, texts in refold.take_final():
            if folded and not stored:
                block(folded, "missing_row", "The log gives this Item, and it is not stored.")
            elif stored and not folded:
                block(stored, "orphan", "The log gives no such Item.")
            elif stored and stored != folded:
                fields = [name for name in ITEMS.fields if getattr(stored, name) != getattr(folded, name)]
                block(stored, "message_mismatch", f"The log gives it other {', '.join(fields)}.")
            elif stored and stored.chunked:
                self._chunked.append((stored, refold.version, texts))

    async def _check_chunks(self, item: Item, version: int, expected: Texts) -> None:
        audit, after = self.audit, 0
        texts: Texts = {}
        try:
            while chunks := await audit.read(lookups.chunks_after, item.session_id, item.id, after):
                after = chunks[-1].first_sequence
                for chunk in chunks:
                    if chunk.first_sequence <= item.last_sequence:
                        await audit.work(_add_text, texts, chunk)
        except msgspec.ValidationError:
            return  # the pass over the chunks names it
        if texts != expected and await audit.read(
            lookups.item_stands, item.session_id, item.id, item.revision, version
        ):
            await audit.block_if_intact(
                item.session_id, ITEMS.name, item.id, "message_mismatch", "The log gives it other text."
            )
