"""Reading Items, past the two things that stop a pager: an Item too large for a page, and a rebuild."""

from collections.abc import AsyncGenerator
from itertools import groupby
from typing import Any

from greenroom_http.wire.common import ItemStatus, PartType
from greenroom_http.wire.public import Event, EventPage, Item, ItemPage, Part, Transcript

from . import paths
from .errors import ApiError
from .streams import AsyncStream, paged
from .transport import Backoff, Transport

PAGE = 100
EVENT_PAGE = 1000

DELTAS: dict[str, PartType] = {"item.output_text.delta": "output_text", "item.reasoning.delta": "reasoning"}
ENDINGS: dict[str, ItemStatus] = {
    "turn.completed": "completed",
    "turn.failed": "failed",
    "turn.cancelled": "cancelled",
}
RECONCILED = "stream.reconciled"


def read_events(transport: Transport, session_id: str, after: int) -> AsyncStream[Event]:
    path = paths.sessions(session_id, "events")
    return paged(
        lambda cursor: transport.request("GET", path, EventPage, after=cursor or after, limit=EVENT_PAGE)
    )


async def read_transcript(
    transport: Transport, session_id: str, cursor: str | None = None, limit: int = PAGE
) -> Transcript:
    path = paths.sessions(session_id, "transcript")
    try:
        return await transport.request("GET", path, Transcript, cursor=cursor, limit=limit)
    except ApiError as error:
        item = await _too_large(transport, session_id, error)
        covered = error.details["covered_sequence"]
        return Transcript([item], [], covered, error.details["next_cursor"], True, covered)


class ItemPager:
    """Gives each Item that existed at the first read, once."""

    def __init__(self, transport: Transport, session_id: str, after: int, *, forward: bool) -> None:
        self._transport = transport
        self._session_id = session_id
        self._after = after
        self._forward = forward
        self._cursor: str | None = ""
        self._bound: int | None = None
        self._last: tuple[int, str] | None = None

    async def pages(self) -> AsyncGenerator[list[Item]]:
        backoff = Backoff(self._transport)
        while self._cursor is not None:
            try:
                page = await self._read()
            except ApiError as error:
                if error.code != "message_projection_changed":
                    raise
                self._cursor = ""
                await backoff.wait(error)
                continue
            bound = self._bound = self._bound or page.snapshot_through_sequence
            ordered = page.data if self._forward else page.data[::-1]
            fresh = [
                item for item in ordered if self._after < item.first_sequence <= bound and self._new(item)
            ]
            past = any(
                i.first_sequence > bound if self._forward else i.first_sequence <= self._after
                for i in ordered
            )
            self._cursor = None if past else page.next_cursor
            if fresh:
                self._last = _position(fresh[-1])
                backoff.reset()
            yield fresh

    def _new(self, item: Item) -> bool:
        if self._last is None:
            return True
        return _position(item) > self._last if self._forward else _position(item) < self._last

    async def _read(self) -> ItemPage:
        path = paths.sessions(self._session_id, *(["items"] if self._forward else ["transcript", "items"]))
        start = self._last[0] - 1 if self._last else self._after
        try:
            page = await self._transport.request(
                "GET", path, ItemPage, cursor=self._cursor, after=start if self._forward else None, limit=PAGE
            )
        except ApiError as error:
            item = await _too_large(self._transport, self._session_id, error)
            page = ItemPage(
                True, error.details["next_cursor"], [item], error.details["snapshot_through_sequence"]
            )
        if page.snapshot_through_sequence < (self._bound or 0):
            raise ApiError(
                409, "message_projection_changed", "Messages are being rebuilt. Try again shortly."
            )
        return page


def _position(item: Item) -> tuple[int, str]:
    return item.first_sequence, item.id


async def _too_large(transport: Transport, session_id: str, error: ApiError) -> Item:
    """The Item that `error` names, from the event log. Only an agent's message grows that large."""
    if error.code != "message_page_too_large":
        raise error
    named = error.details
    first, last = named["first_sequence"], named["last_sequence"]
    item = Item(
        named["item_id"],
        session_id,
        named["turn_id"],
        "message",
        "assistant",
        0,
        "in_progress",
        [],
        {},
        first,
        last,
        0,
        0,
    )
    deltas: list[tuple[int, Any, PartType, str]] = []
    after, path = first - 1, paths.sessions(session_id, "events")
    while after < last:
        query: dict[str, Any] = {"after": after, "limit": min(last - after, EVENT_PAGE), "below_floor": True}
        events = (await transport.request("GET", path, EventPage, **query)).data
        after = events[-1].sequence
        for event in events:
            if event.type in DELTAS:
                deltas.append((event.sequence, event.content_part_id, DELTAS[event.type], event.data["text"]))
            elif event.type == RECONCILED:
                deltas = [delta for delta in deltas if delta[0] < event.data["fromSequence"]]
            elif event.type in ENDINGS:
                item.status = ENDINGS[event.type]
            else:
                continue
            item.revision += 1
            item.created_at, item.updated_at = item.created_at or event.created_at, event.created_at
    for (part_id, part_type), group in groupby(deltas, key=lambda delta: delta[1:3]):
        run = list(group)
        item.content.append(
            Part(part_id, part_type, "".join(delta[3] for delta in run), run[0][0], run[-1][0])
        )
    return item
