"""Search over messages."""

from greenroom_actors.usecases.search import Hit

from .. import views
from ..call import Call
from ..routing import Router
from ..wire import search as wire
from ..wire.common import Id, Limit
from ..wire.webshell import PREFIX

api = Router("public", "/v1/agents")
shell = Router("webshell", PREFIX)
ROUTERS = [api, shell]


def _fields(hit: Hit, milliseconds_per_unit: int) -> views.Fields:
    return {
        "session_id": hit.session.id,
        "session_title": hit.session.title,
        "turn_id": hit.passage.turn_id,
        "item_id": hit.passage.item_id,
        "role": hit.passage.role,
        "first_sequence": hit.passage.sequence,
        "created_at": hit.passage.created_at // milliseconds_per_unit,
        "snippet": hit.snippet.text,
        "highlights": [wire.Highlight(*span) for span in hit.snippet.highlights],
    }


@api("GET", "/search", "signed_in")
async def search(
    call: Call,
    query: wire.QueryText,
    session_id: Id | None = None,
    cursor: str | None = None,
    limit: Limit = 20,
) -> wire.SearchPage:
    """Find the messages that hold every word of `query`, newest first, in Sessions the caller may read."""
    page = await call.core.search.page(call.principal, query, session_id, cursor, limit)
    data = [wire.SearchHit(**_fields(hit, 1000)) for hit in page.members]
    return wire.SearchPage(data=data, **views.page_fields(page.next_cursor))


@shell("POST", "/search/query", "signed_in")
async def query_search(call: Call, body: wire.ShellSearchQuery) -> wire.ShellSearchPage:
    """Find the messages that hold every word of `query`, newest first, in Sessions the caller may read."""
    page = await call.core.search.page(call.principal, body.query, body.session_id, body.cursor, body.limit)
    data = [wire.ShellSearchHit(**_fields(hit, 1)) for hit in page.members]
    return wire.ShellSearchPage(data=data, **views.page_fields(page.next_cursor))
