"""Items, recent Items, the transcript and export: four spellings of the one pager."""

import re

from msgspec import Raw
from msgspec.json import encode

from greenroom_actors.projection.pager import ItemPage, PageRequest
from greenroom_actors.usecases.pages import PageEncoder
from greenroom_storage.errors import Invalid
from greenroom_storage.values import MAX_INTEGER

from .. import views
from ..call import Call
from ..encoders import PUBLIC, SHELL, Spelling
from ..routing import Router
from ..wire import public, webshell
from ..wire.common import Limit

api = Router("public", "/v1/agents/sessions/{sessionId}")
shell = Router("webshell", webshell.PREFIX)
ROUTERS = [api, shell]


def _public_page(_: PageRequest, page: ItemPage) -> bytes:
    data = [views.public_item(item) for item in page.items]
    fields = views.page_fields(page.next_cursor)
    return encode(public.ItemPage(data=data, snapshot_through_sequence=page.bound, **fields))


def _shell_page(_: PageRequest, page: ItemPage) -> bytes:
    items = [views.shell_item(item) for item in page.items]
    fields = views.page_fields(page.next_cursor)
    return encode(webshell.ShellItemPage(items=items, snapshot_through_sequence=page.bound, **fields))


def _public_transcript(request: PageRequest, page: ItemPage) -> bytes:
    items = [views.public_item(item) for item in page.items]
    return encode(public.Transcript(items=items, **_transcript_fields(request, page, PUBLIC)))


def _shell_transcript(request: PageRequest, page: ItemPage) -> bytes:
    items = [views.shell_item(item) for item in page.items]
    return encode(webshell.ShellTranscript(items=items, **_transcript_fields(request, page, SHELL)))


def _transcript_fields(request: PageRequest, page: ItemPage, spelling: Spelling) -> views.Fields:
    return {
        "events": [spelling.event(request.session_id, event) for event in page.milestones],
        "covered_sequence": page.covered_sequence,
        "last_sequence": page.covered_sequence,
        "older_cursor": None if request.forward else page.next_cursor,
        "has_more": page.next_cursor is not None,
    }


async def _read(call: Call, encoder: PageEncoder, request: PageRequest) -> Raw:
    return Raw(await call.core.pages.read(call.principal, request, encoder))


@api("GET", "/items", "reader", result=public.ItemPage)
async def list_items(
    call: Call, session_id: str, after: str = "", cursor: str = "", limit: Limit = 20
) -> Raw:
    """Page forward through a Session's Items.

    A numeric `after` leaves out Items that start at or before it; any other is a cursor. `cursor` wins.
    """
    after = after.strip()
    if cursor.strip() or not re.fullmatch(r"[-+]?[0-9]+", after):
        return await _read(call, _public_page, PageRequest(session_id, True, limit, cursor.strip() or after))
    if len(after) > 32 or not 0 <= int(after) <= MAX_INTEGER:
        raise Invalid("invalid_event_cursor", "A numeric `after` is a sequence, from 0.")
    return await _read(call, _public_page, PageRequest(session_id, True, limit, after=int(after)))


@api("GET", "/export", "reader", result=public.ItemPage)
async def export(call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100) -> Raw:
    """Page forward through the Items that existed at the first request. Their content is current."""
    return await _read(call, _public_page, PageRequest(session_id, True, limit, cursor))


@shell("POST", "/sessions/export/query", "reader", result=webshell.ShellItemPage)
async def query_export(call: Call, body: webshell.ShellPageRequest) -> Raw:
    """Page forward through the Items that existed at the first request. Their content is current."""
    return await _read(call, _shell_page, PageRequest(body.session_id, True, body.limit, body.cursor))


@api("GET", "/transcript/items", "reader", result=public.ItemPage)
async def recent_items(call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100) -> Raw:
    """Page backward from the newest Items. Each page is in ascending order."""
    return await _read(call, _public_page, PageRequest(session_id, False, limit, cursor))


@shell("POST", "/transcript/items/query", "reader", result=webshell.ShellItemPage)
async def query_recent_items(call: Call, body: webshell.ShellPageRequest) -> Raw:
    """Page backward from the newest Items. Each page is in ascending order."""
    return await _read(call, _shell_page, PageRequest(body.session_id, False, body.limit, body.cursor))


@api("GET", "/transcript", "reader", result=public.Transcript)
async def transcript(call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100) -> Raw:
    """The newest Items with their Turns' control events. Follow the stream after `covered_sequence`."""
    request = PageRequest(session_id, False, limit, cursor, milestones=True)
    return await _read(call, _public_transcript, request)


@shell("POST", "/transcript/query", "reader", result=webshell.ShellTranscript)
async def query_transcript(call: Call, body: webshell.ShellTranscriptQuery) -> Raw:
    """The newest Items with their Turns' control events. Follow the stream after `coveredSequence`.

    With `throughSequence`, the first page leaves out Items that start after it.
    """
    through = MAX_INTEGER if body.through_sequence is None else body.through_sequence
    request = PageRequest(body.session_id, False, body.limit, body.cursor, through=through, milestones=True)
    return await _read(call, _shell_transcript, request)


@shell("POST", "/transcript/later/query", "reader", result=webshell.ShellTranscript)
async def query_later_transcript(call: Call, body: webshell.ShellLaterQuery) -> Raw:
    """The first Items that start after a sequence, as in a transcript. `hasMore` looks ahead."""
    request = PageRequest(body.session_id, True, body.limit, after=body.after_sequence, milestones=True)
    return await _read(call, _shell_transcript, request)
