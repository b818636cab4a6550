"""The one message pager, behind Items, recent Items, the transcript, export and agents' history.

The first page fixes the *bound*: Items that start later are never members. Content is always
current. Each page is one consistent read, writes nothing, and is in ascending order.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Invalid, TooLarge, Unavailable
from greenroom_storage.queries import heads, items, resources
from greenroom_storage.records.events import Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.items import Chunk, Item, Milestone, Part
from greenroom_storage.values import MAX_INTEGER

from ..paging import Counter, decode_cursor, encode_cursor
from .bodies import PAGE_BUDGET, decode_parts, join_chunks

MAX_LIMIT = 100


class _Cursor(msgspec.Struct, array_like=True, frozen=True):
    projection_version: Counter
    bound: Counter
    sequence: Counter
    item_id: str


class PageRequest(msgspec.Struct, frozen=True):
    session_id: str
    forward: bool
    limit: int
    cursor: str | None = None
    after: int = 0  # for a forward first page: leave out Items that start at or before it
    through: int = MAX_INTEGER  # for a backward first page: leave out Items that start after it
    covering: int = 0  # for a first page: it is pending until coverage has come this far
    milestones: bool = False
    settled: bool = False  # only ended Turns matter, and no retraction changes those

    @property
    def newest(self) -> bool:
        return not self.forward and not self.cursor and self.through == MAX_INTEGER


class WholeItem(msgspec.Struct, frozen=True):
    item: Item
    body: bytes  # its Parts, as JSON

    @property
    def parts(self) -> list[Part]:
        return decode_parts(self.body)


class ItemPage(msgspec.Struct, frozen=True):
    items: list[WholeItem]
    milestones: list[Event]
    next_cursor: str | None
    bound: int
    covered_sequence: int


async def read_page(tx: Transaction, request: PageRequest, head: Head | None = None) -> ItemPage:
    """Run it in a snapshot: the page's coverage is where a stream must resume."""
    session_id = request.session_id
    scope = ("items", session_id, request.forward)  # Session ids are unique across tenants
    cursor = decode_cursor(request.cursor, scope, _Cursor, "invalid_message_cursor")
    head = head or await heads.get(tx, session_id)
    start = _start(request, cursor, head)
    found = await items.page(
        tx,
        session_id,
        (start.sequence, start.item_id),
        start.bound,
        forward=request.forward,
        limit=request.limit + 1,
    )
    members = found[: request.limit]
    turn_ids = list({item.turn_id for item in members}) if request.milestones else []
    milestones = await items.milestones(tx, session_id, turn_ids)
    members = _within_budget(members, milestones)

    def cursor_past(item: Item) -> str:
        return encode_cursor(
            scope, _Cursor(start.projection_version, start.bound, item.first_sequence, item.id)
        )

    if found and not members:
        raise TooLarge(
            "message_page_too_large",
            "The next Item is too large for a page. Read it from the event log, then go on from next_cursor.",
            item_id=found[0].id,
            turn_id=found[0].turn_id,
            first_sequence=found[0].first_sequence,
            last_sequence=found[0].last_sequence,
            next_cursor=cursor_past(found[0]),
            snapshot_through_sequence=start.bound,
            covered_sequence=head.covered_sequence,
        )
    on_page = {item.turn_id for item in members}
    return ItemPage(
        await with_parts(tx, session_id, members if request.forward else members[::-1]),
        [
            Event(m.sequence, m.created_at, m.type, m.turn_id, msgspec.json.decode(m.data))
            for m in milestones
            if m.turn_id in on_page
        ],
        cursor_past(members[-1]) if len(found) > len(members) else None,
        start.bound,
        head.covered_sequence,
    )


def _start(request: PageRequest, cursor: _Cursor | None, head: Head) -> _Cursor:
    covered = head.covered_sequence
    if cursor and cursor.sequence > cursor.bound:
        raise _out_of_bounds()
    if covered < head.replay_floor or (cursor is None and covered < request.covering):
        raise Unavailable(
            "message_projection_pending", "Messages are still being projected. Try again shortly."
        )
    if cursor is None:
        sequence = min(request.after if request.forward else request.through, covered)
        return _Cursor(head.projection_version, covered, sequence + 1, "")
    if cursor.projection_version != head.projection_version and not request.settled:
        raise Conflict(
            "message_projection_changed", "Messages were rebuilt. Start again from the first page."
        )
    if cursor.bound > covered:
        raise _out_of_bounds()
    return cursor


def _out_of_bounds() -> Invalid:
    return Invalid(
        "invalid_message_cursor", "The cursor points past the messages. Start from the first page."
    )


def _within_budget(members: list[Item], milestones: list[Milestone]) -> list[Item]:
    extra: defaultdict[str, int] = defaultdict(int)
    for milestone in milestones:
        extra[milestone.turn_id] += len(milestone.data)
    size = 0
    for index, item in enumerate(members):
        size += item.size + extra.pop(item.turn_id, 0)
        if size > PAGE_BUDGET:
            return members[:index]
    return members


async def with_parts(tx: Transaction, session_id: str, members: Sequence[Item]) -> list[WholeItem]:
    bodies = await resources.by_ids(tx, session_id, [i.resource_id for i in members if i.resource_id])
    chunks: defaultdict[str, list[Chunk]] = defaultdict(list)
    for chunk in await items.chunks(tx, session_id, [item.id for item in members if item.chunked]):
        chunks[chunk.item_id].append(chunk)

    def body_apart(item: Item) -> bytes:
        if item.resource_id:
            return bodies[item.resource_id].body
        return msgspec.json.encode(join_chunks(item.turn_id, chunks[item.id]))

    return [WholeItem(item, item.parts or body_apart(item)) for item in members]
