"""Search over the messages of all Sessions that the caller may read."""

from contextlib import suppress

import msgspec
import trio

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import GreenroomError, Invalid
from greenroom_storage.queries import heads, search, sessions
from greenroom_storage.queries.search import Condition, Found
from greenroom_storage.records.search import Passage
from greenroom_storage.records.sessions import Session, Summary, Turn
from greenroom_storage.values import MAX_INTEGER, clean_text

from ..access.audiences import audiences_of
from ..access.principal import Principal
from ..paging import Counter, Page, check_limit, decode_cursor, encode_cursor
from ..search.indexer import Indexer
from ..search.passages import OVERLAP
from ..search.query import Query, Snippet
from ..search.terms import scope_term
from ..sessions.context import Context
from ..sessions.registry import Registry
from ..supervision.signals import KeyedLock
from .gate import Gate

MAX_QUERY = OVERLAP
MAX_READS = 8  # for one page. Past them it is left short
CATCH_UP_WAIT = 1.0
MAX_REMEMBERED = 4096


class Hit(msgspec.Struct, frozen=True):
    session: Session
    passage: Passage
    snippet: Snippet


class Search:
    def __init__(self, context: Context, registry: Registry, gate: Gate) -> None:
        self._database = context.database
        self._registry = registry
        self._gate = gate
        # Searches leave most connections to others, and one actor's take turns with everybody else's.
        self._connections = trio.CapacityLimiter(3 if context.database.link else 1)
        self._searchers = KeyedLock()
        self.indexer = Indexer(context.database, context.committer)
        self._last_spoke_in: dict[tuple[str, str], str] = {}  # by tenant and actor, oldest first
        context.listeners.update([self.indexer.notice, self._remember])

    async def page(
        self, principal: Principal, text: str, session_id: str | None, cursor: str | None, limit: int
    ) -> Page[Hit]:
        """One hit for each message, newest first. A short page may still have a next one."""
        check_limit(limit)
        text = clean_text(text).strip()
        if not 0 < len(text) <= MAX_QUERY:
            raise Invalid("invalid_search_query", f"Search for 1 to {MAX_QUERY} characters of text.")
        if session_id is not None:
            await self._gate.open(principal, session_id)
        scope = ("search", principal.tenant, text, session_id)
        (before,) = decode_cursor(cursor, scope, tuple[Counter]) or (MAX_INTEGER,)
        if not (query := Query(text)):
            return Page([], None)
        await self._catch_up(principal)
        condition, hits = query.condition(principal.tenant), list[Hit]()
        for _ in range(MAX_READS):
            async with self._searchers.hold((principal.tenant, principal.actor)), self._connections:
                with trio.CancelScope(shield=True):  # hanging up would not stop the query
                    (found, stopped_at), summaries = await self._database.snapshot(
                        _read, principal, condition, session_id or principal.only_session, before, limit + 1
                    )
            views = {summary.session.id: self._gate.view(principal, summary) for summary in summaries}
            for passage in found:
                if passage.id >= before:  # more of the message that was just shown
                    continue
                if (view := views[passage.session_id]) and (snippet := query.snippet(passage.text)):
                    if len(hits) == limit:
                        return Page(hits, encode_cursor(scope, (before,)))
                    hits.append(Hit(view.session, passage, snippet))
                    before = passage.floor
                else:
                    before = passage.id
                if len(passage.text) > 1000:
                    await trio.lowlevel.checkpoint()
            if stopped_at is not None:
                before = min(before, stopped_at)
                break
            if len(found) <= limit:
                return Page(hits, None)
        return Page(hits, encode_cursor(scope, (before,)))

    def _remember(self, session: Session, turn: Turn | None) -> None:
        if turn and turn.finished:
            self._last_spoke_in.pop((session.tenant, turn.actor), None)
            self._last_spoke_in[session.tenant, turn.actor] = session.id
            if len(self._last_spoke_in) > MAX_REMEMBERED:
                del self._last_spoke_in[next(iter(self._last_spoke_in))]

    async def _catch_up(self, principal: Principal) -> None:
        """Whoever searches right after a Turn of their own expects to find it."""
        if session_id := self._last_spoke_in.pop((principal.tenant, principal.actor), None):
            with trio.move_on_after(CATCH_UP_WAIT), suppress(GreenroomError):
                head = await self._database.read(heads.get, session_id)
                await self._registry.wait_covered(session_id, head.last_sequence)
                await self.indexer.hurry(session_id)


async def _read(
    tx: Transaction, principal: Principal, words: Condition, session_id: str | None, before: int, limit: int
) -> tuple[Found, list[Summary]]:
    scopes = [session_id] if session_id else await audiences_of(tx, principal) or []
    terms = {scope: scope_term(principal.tenant, scope) for scope in scopes}
    found = await search.newest(tx, words, terms, before, limit)
    session_ids = list({passage.session_id for passage in found.passages})
    return found, await sessions.by_ids(tx, principal.actor, session_ids) if session_ids else []
