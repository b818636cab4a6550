"""Items, recent Items, the transcript and export: four spellings of the one pager."""

import re

from msgspec.structs import replace

from greenroom_actors.projection.pager import ItemPage, PageRequest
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


async def _public_page(call: Call, request: PageRequest) -> public.ItemPage:
    page = await call.core.reads.items(call.principal, request)
    data = [views.public_item(item) for item in page.items]
    return public.ItemPage(
        data=data, snapshot_through_sequence=page.bound, **views.page_fields(page.next_cursor)
    )


async def _shell_page(
    call: Call, body: webshell.ShellPageRequest, *, forward: bool
) -> webshell.ShellItemPage:
    page = await call.core.reads.items(
        call.principal, PageRequest(body.session_id, forward, body.limit, body.cursor)
    )
    items = [views.shell_item(item) for item in page.items]
    return webshell.ShellItemPage(
        items=items, snapshot_through_sequence=page.bound, **views.page_fields(page.next_cursor)
    )


async def _transcript(call: Call, request: PageRequest, spelling: Spelling) -> tuple[ItemPage, views.Fields]:
    page = await call.core.reads.items(call.principal, replace(request, milestones=True))
    return page, {
        "events": [spelling.event(request.session_id, event) for event in page.milestones],
        "covered_sequence": page.covered_sequence,
        "last_sequence": page.covered_sequence,
        "older_cursor": None if request.forward else page.next_cursor,
        "has_more": page.next_cursor is not None,
    }


@api("GET", "/items", "reader")
async def list_items(
    call: Call, session_id: str, after: str = "", cursor: str = "", limit: Limit = 20
) -> public.ItemPage:
    """Page forward through a Session's Items.

    A numeric `after` leaves out Items that start at or before it; any other is a cursor. `cursor` wins.
    """
    after = after.strip()
    if cursor.strip() or not re.fullmatch(r"[-+]?[0-9]+", after):
        return await _public_page(call, PageRequest(session_id, True, limit, cursor.strip() or after))
    if len(after) > 32 or not 0 <= int(after) <= MAX_INTEGER:
        raise Invalid("invalid_event_cursor", "A numeric `after` is a sequence, from 0.")
    return await _public_page(call, PageRequest(session_id, True, limit, after=int(after)))


@api("GET", "/export", "reader")
async def export(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100
) -> public.ItemPage:
    """Page forward through the Items that existed at the first request. Their content is current."""
    return await _public_page(call, PageRequest(session_id, True, limit, cursor))


@shell("POST", "/sessions/export/query", "reader")
async def query_export(call: Call, body: webshell.ShellPageRequest) -> webshell.ShellItemPage:
    """Page forward through the Items that existed at the first request. Their content is current."""
    return await _shell_page(call, body, forward=True)


@api("GET", "/transcript/items", "reader")
async def recent_items(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100
) -> public.ItemPage:
    """Page backward from the newest Items. Each page is in ascending order."""
    return await _public_page(call, PageRequest(session_id, False, limit, cursor))


@shell("POST", "/transcript/items/query", "reader")
async def query_recent_items(call: Call, body: webshell.ShellPageRequest) -> webshell.ShellItemPage:
    """Page backward from the newest Items. Each page is in ascending order."""
    return await _shell_page(call, body, forward=False)


@api("GET", "/transcript", "reader")
async def transcript(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 100
) -> public.Transcript:
    """The newest Items with their Turns' control events. Follow the stream after `covered_sequence`."""
    page, fields = await _transcript(call, PageRequest(session_id, False, limit, cursor), PUBLIC)
    return public.Transcript(items=[views.public_item(item) for item in page.items], **fields)


@shell("POST", "/transcript/query", "reader")
async def query_transcript(call: Call, body: webshell.ShellTranscriptQuery) -> webshell.ShellTranscript:
    """The newest Items with their Turns' control events. Follow the stream after `coveredSequence`.

    With `throughSequence`, the first page leaves out Items that start after it.
    """
    through = MAX_INTEGER if body.through_sequence is None else body.through_sequence
    return await _shell_transcript(
        call, PageRequest(body.session_id, False, body.limit, body.cursor, through=through)
    )


@shell("POST", "/transcript/later/query", "reader")
async def query_later_transcript(call: Call, body: webshell.ShellLaterQuery) -> webshell.ShellTranscript:
    """The first Items that start after a sequence, as in a transcript. `hasMore` looks ahead."""
    return await _shell_transcript(
        call, PageRequest(body.session_id, True, body.limit, after=body.after_sequence)
    )


async def _shell_transcript(call: Call, request: PageRequest) -> webshell.ShellTranscript:
    page, fields = await _transcript(call, request, SHELL)
    return webshell.ShellTranscript(items=[views.shell_item(item) for item in page.items], **fields)
