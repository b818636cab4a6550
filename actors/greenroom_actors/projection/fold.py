"""The pure fold from events to Items.

Its result does not depend on how the log is sliced, which is why a rebuild gives the same
Items as the live fold. `needs` says which stored rows a slice can touch; `fold` returns
the rows to write and to drop.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from greenroom_storage.records import Record
from greenroom_storage.records.events import Deltas, Entry, Event
from greenroom_storage.records.items import Chunk, Item, ItemStatus, Milestone, Part
from greenroom_storage.records.resources import owned_resource

from .bodies import INLINE_LIMIT, PAGE_BUDGET, PART_OVERHEAD, input_size, join_chunks, text_size
from .ids import assistant_item_id, input_item_id, part_id

TURN_ENDINGS: dict[str, ItemStatus] = {
    "turn.completed": "completed",
    "turn.failed": "failed",
    "turn.cancelled": "cancelled",
}
RECONCILED = "stream.reconciled"
TOOL_EVENTS = {"item.tool_call.updated", "item.tool_result.updated"}
MILESTONES = {
    *TURN_ENDINGS,
    "turn.started",
    "turn.cancel.requested",
    "agent.notice",
    "environment.provisioning",
    "environment.ready",
    "environment.failed",
}
TOOL_STATUSES: dict[str, ItemStatus] = {
    "completed": "completed",
    "success": "completed",
    "failed": "failed",
    "cancelled": "cancelled",
}


class Needs(msgspec.Struct):
    item_ids: set[str] = msgspec.field(default_factory=set)
    turn_ids: set[str] = msgspec.field(default_factory=set)  # their Items in progress, with chunks


class Changes(msgspec.Struct):
    records: list[Record]
    dropped_items: list[str]
    dropped_chunks: list[Chunk]
    retractions: int


def needs(entries: Sequence[Entry]) -> Needs:
    wanted, begun_here = Needs(), set()
    for entry in entries:
        if entry.turn_id is None or entry.turn_id in begun_here:
            continue
        if isinstance(entry, Deltas):
            wanted.item_ids.add(assistant_item_id(entry.turn_id))
        elif entry.type == "turn.accepted":
            begun_here.add(entry.turn_id)
        elif entry.type in TOOL_EVENTS:
            wanted.item_ids.add(entry.data["itemId"])
        elif entry.type in TURN_ENDINGS or entry.type == RECONCILED:
            wanted.turn_ids.add(entry.turn_id)
    return wanted


def fold(
    session_id: str, items: Iterable[Item], chunks: Sequence[Chunk], entries: Sequence[Entry]
) -> Changes:
    """`chunks` may lack their text where the Item is over the page budget."""
    state = _Fold(session_id, items, chunks)
    for part_sequence, group in groupby(entries, key=lambda e: isinstance(e, Deltas) and e.part_sequence):
        run = list(group)
        if part_sequence:
            state.append_text([entry for entry in run if isinstance(entry, Deltas)])
        for entry in run:
            if isinstance(entry, Event) and entry.turn_id is not None:
                state.apply(entry, entry.turn_id)
    return state.changes()


class _Fold:
    def __init__(self, session_id: str, items: Iterable[Item], chunks: Sequence[Chunk]) -> None:
        self._session_id = session_id
        self._stored_items = {item.id: item for item in items}
        self._stored_chunks = chunks
        self._items = dict(self._stored_items)
        self._chunks = list(chunks)
        self._records: list[Record] = []
        self._retractions = 0

    def changes(self) -> Changes:
        stored = {chunk.first_sequence for chunk in self._stored_chunks}
        kept = {chunk.first_sequence for chunk in self._chunks}
        return Changes(
            [
                *(item for item in self._items.values() if item is not self._stored_items.get(item.id)),
                *(chunk for chunk in self._chunks if chunk.first_sequence not in stored),
                *self._records,
            ],
            [item_id for item_id in self._stored_items if item_id not in self._items],
            [chunk for chunk in self._stored_chunks if chunk.first_sequence not in kept],
            self._retractions,
        )

    def append_text(self, run: list[Deltas]) -> None:
        first, last = run[0], run[-1]
        item = self._item(assistant_item_id(first.turn_id), first.turn_id, "message", first)
        text = "".join(["".join(entry.texts) for entry in run])
        size = text_size(text) + PART_OVERHEAD * (first.sequence == first.part_sequence)
        self._chunks.append(
            Chunk(
                self._session_id,
                item.id,
                first.sequence,
                last.last_sequence,
                first.part_sequence,
                first.part_type,
                size,
                text,
            )
        )
        self._change(item, last, events=last.last_sequence - first.sequence + 1, size=item.size + size)

    def apply(self, event: Event, turn_id: str) -> None:
        if event.type in MILESTONES:
            data = msgspec.json.encode(event.data)
            self._records.append(
                Milestone(self._session_id, turn_id, event.type, event.sequence, event.created_at, data)
            )
        if event.type == "turn.accepted":
            self._add_input(event, turn_id)
        elif event.type in TOOL_EVENTS:
            self._update_tool(event, turn_id)
        elif event.type in TURN_ENDINGS:
            self._settle(event, turn_id)
        elif event.type == RECONCILED:
            self._withdraw(event, turn_id)

    def _add_input(self, event: Event, turn_id: str) -> None:
        texts = [block["text"] for block in event.data["input"]]
        parts = [
            Part(part_id(turn_id, "input", index), "input_text", text, event.sequence, event.sequence)
            for index, text in enumerate(texts)
        ]
        item = self._item(input_item_id(turn_id), turn_id, "message", event)
        self._change(
            item, event, role="user", status="completed", size=input_size(texts), **self._body(item, parts)
        )

    def _update_tool(self, event: Event, turn_id: str) -> None:
        item = self._item(event.data["itemId"], turn_id, "tool_call", event)
        attributes = msgspec.json.decode(item.attributes)
        if "result" in attributes and _result_revision(event.data) <= _result_revision(attributes):
            return
        attributes.update(event.data)
        del attributes["itemId"]
        encoded = msgspec.json.encode(attributes)
        status = TOOL_STATUSES.get(attributes.get("status", "").lower(), "in_progress")
        self._change(item, event, status=status, attributes=encoded, size=len(encoded), parts=b"[]")

    def _settle(self, event: Event, turn_id: str) -> None:
        for item in [i for i in self._items.values() if i.turn_id == turn_id and i.status == "in_progress"]:
            body = {}
            chunks = [chunk for chunk in self._chunks if chunk.item_id == item.id]
            # Finished text is joined once, so that a page reads one row for it.
            if item.chunked and item.size <= PAGE_BUDGET and all(chunk.text for chunk in chunks):
                body = self._body(item, join_chunks(turn_id, chunks))
                self._chunks = [chunk for chunk in self._chunks if chunk.item_id != item.id]
            self._change(item, event, status=TURN_ENDINGS[event.type], **body)

    def _withdraw(self, event: Event, turn_id: str) -> None:
        # The range starts after an event that is no delta, so no chunk straddles it.
        self._retractions += 1
        withdrawn = range(event.data["fromSequence"], event.data["throughSequence"] + 1)
        self._chunks = [chunk for chunk in self._chunks if chunk.first_sequence not in withdrawn]
        if item := self._items.pop(assistant_item_id(turn_id), None):
            size = sum(chunk.size for chunk in self._chunks if chunk.item_id == item.id)
            if size:
                self._change(item, event, size=size)

    def _item(self, item_id: str, turn_id: str, type: Literal["message", "tool_call"], entry: Entry) -> Item:
        return self._items.get(item_id) or Item(
            self._session_id,
            item_id,
            turn_id,
            type,
            "assistant",
            "in_progress",
            entry.sequence,
            entry.sequence,
            entry.created_at,
            entry.created_at,
        )

    def _change(self, item: Item, entry: Entry, events: int = 1, **fields: Any) -> None:
        self._items[item.id] = replace(
            item,
            last_sequence=entry.last_sequence,
            updated_at=entry.created_at,
            revision=item.revision + events,
            **fields,
        )

    def _body(self, item: Item, parts: list[Part]) -> dict[str, Any]:
        body = msgspec.json.encode(parts)
        if len(body) <= INLINE_LIMIT:
            return {"parts": body}
        resource, reference = owned_resource(self._session_id, "message-parts", body, "message", item.id)
        self._records += resource, reference
        return {"resource_id": resource.id}


def _result_revision(data: dict[str, Any]) -> int:
    return int(data.get("result", {}).get("projection_revision", 0))
