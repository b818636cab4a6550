"""The way to a Session. Whoever may not read one is told that it does not exist."""

from greenroom_storage.queries import sessions
from greenroom_storage.records.sessions import Summary

from ..access.principal import Principal
from ..access.rights import SessionView as SessionView
from ..access.rights import view_of
from ..sessions.context import Context
from ..sessions.lifecycle import session_not_found


class Gate:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def open(self, principal: Principal, session_id: str, *, deleted_too: bool = False) -> SessionView:
        summary = await self._context.database.read(sessions.get, principal.actor, session_id)
        return self.admit(principal, summary, deleted_too=deleted_too)

    def admit(
        self, principal: Principal, summary: Summary | None, *, deleted_too: bool = False
    ) -> SessionView:
        """It changes nothing, so a query may call it and spare a visit to the database."""
        view = self.view(principal, summary) if summary else None
        if view is None or (view.session.status == "deleted" and not deleted_too):
            raise session_not_found()
        return view

    def view(self, principal: Principal, summary: Summary) -> SessionView | None:
        return view_of(principal, summary, self._context.catalog)
