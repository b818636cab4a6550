"""The Session list, and its changes as they happen."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Invalid
from greenroom_storage.queries import sessions
from greenroom_storage.queries.sessions import ArchiveState, Listing
from greenroom_storage.records.access import Grant
from greenroom_storage.records.sessions import Session, Summary
from greenroom_storage.values import MAX_INTEGER

from ..access.audiences import audiences_of
from ..access.principal import Principal
from ..paging import Counter, Page, check_limit, cut_page, decode_cursor
from ..sessions.context import Context
from ..supervision.signals import Signal
from .gate import Gate, SessionView
from .workspaces import Workspaces

MAX_TITLE_QUERY = 512
MAX_CHANGES = 200  # past it a follower is told to reload, which bounds what a stalled one holds


class ListChange(msgspec.Struct, frozen=True):
    changed: list[SessionView]
    removed: list[str]
    reload: bool = False


class SessionList:
    def __init__(self, context: Context, gate: Gate, workspaces: Workspaces) -> None:
        self._context = context
        self._gate = gate
        self._workspaces = workspaces
        self._followers: set[Callable[[Session | None], None]] = set()
        context.listeners.add(lambda session, _: self.notice(session))

    @property
    def followed(self) -> bool:
        return bool(self._followers)

    def notice(self, session: Session) -> None:
        for follower in self._followers:
            follower(session)

    def reload(self) -> None:
        """Anything may have changed."""
        for follower in self._followers:
            follower(None)

    async def page(
        self,
        principal: Principal,
        cursor: str | None,
        limit: int,
        archive_state: ArchiveState,
        title_query: str,
    ) -> Page[SessionView]:
        """Newest first, in at most two statements."""
        check_limit(limit)
        title_query = title_query.strip()
        if len(title_query) > MAX_TITLE_QUERY:
            raise Invalid("invalid_title_query", f"A title query has at most {MAX_TITLE_QUERY} characters.")
        scope = ("sessions", principal.tenant, archive_state, title_query)
        before = decode_cursor(cursor, scope, tuple[Counter, str]) or (MAX_INTEGER, "")
        listing = Listing(principal.tenant, None, archive_state, title_query.casefold(), before, limit + 1)
        summaries = await self._context.database.read(_read_page, principal, listing)
        views = [view for summary in summaries if (view := self._gate.view(principal, summary))]
        return cut_page(views, limit, scope, lambda view: (view.session.created_at, view.session.id))

    async def follow(self, principal: Principal, send: Callable[[ListChange], Awaitable[None]]) -> NoReturn:
        """Send what changes from now on, starting with a reload. Changes during a `send` are merged."""
        dirty: set[str] = set()
        reload, woken = True, Signal()

        def on_session(session: Session | None) -> None:
            nonlocal reload
            if session is None:
                reload = True
                woken.notify()
                return
            may_concern = session.workspace_id or session.creator == principal.actor or principal.admin
            if session.tenant == principal.tenant and may_concern and len(dirty) <= MAX_CHANGES:
                dirty.add(session.id)
                woken.notify()

        def on_grant(grant: Grant) -> None:
            if (grant.tenant, grant.actor) == (principal.tenant, principal.actor):
                on_session(None)

        self._followers.add(on_session)
        self._workspaces.grant_listeners.add(on_grant)
        try:
            while True:
                while not dirty and not reload:
                    await woken.wait()
                session_ids = list(dirty)
                dirty.clear()
                if reload or len(session_ids) > MAX_CHANGES:
                    reload = False
                    await send(ListChange([], [], reload=True))
                elif change := await self._describe(principal, session_ids):
                    await send(change)
        finally:
            self._followers.discard(on_session)
            self._workspaces.grant_listeners.discard(on_grant)

    async def _describe(self, principal: Principal, session_ids: list[str]) -> ListChange | None:
        summaries = await self._context.database.read(sessions.by_ids, principal.actor, session_ids)
        views = [view for summary in summaries if (view := self._gate.view(principal, summary))]
        changed = [view for view in views if view.session.status != "deleted"]
        removed = [view.session.id for view in views if view.session.status == "deleted"]
        return ListChange(changed, removed) if views else None


async def _read_page(tx: Transaction, principal: Principal, listing: Listing) -> list[Summary]:
    audiences = await audiences_of(tx, principal)
    listing = msgspec.structs.replace(listing, audiences=audiences, only_session=principal.only_session)
    return await sessions.page(tx, principal.actor, listing)
