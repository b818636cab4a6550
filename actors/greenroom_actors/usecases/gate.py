"""What a caller may do with a Session. Whoever may not read one is told that it does not exist."""

import msgspec

from greenroom_storage.queries import sessions
from greenroom_storage.records.heads import Head
from greenroom_storage.records.sessions import Session, Summary, Turn

from ..access.principal import ADMIN, Principal, can_operate
from ..sessions.context import Context
from ..sessions.lifecycle import session_not_found
from ..sessions.registry import Registry


class SessionView(msgspec.Struct, frozen=True):
    """A Session that the caller may read."""

    session: Session
    head: Head
    turn: Turn | None  # the latest, in any status
    operates: bool  # may cancel; with the next two, may do more
    uses_agent: bool  # the agent is still offered, and to this caller
    available: bool  # its Workspace is still offered, and its creator still operates there
    manages: bool  # may close, archive and delete
    failed: bool
    can_fork: bool

    @property
    def can_rename(self) -> bool:
        return self.operates and self.available and self.session.status == "active"

    @property
    def can_submit(self) -> bool:
        return self.can_rename and self.uses_agent

    @property
    def can_answer(self) -> bool:
        return self.operates and self.uses_agent


class Gate:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context = context
        self._registry = registry

    async def open(self, principal: Principal, session_id: str, *, deleted_too: bool = False) -> SessionView:
        summary = await self._context.database.read(sessions.get, principal.actor, session_id)
        view = self.view(principal, summary) if summary else None
        if view is None or (view.session.status == "deleted" and not deleted_too):
            raise session_not_found()
        return view

    def view(self, principal: Principal, summary: Summary) -> SessionView | None:
        session, catalog = summary.session, self._context.catalog
        if session.tenant != principal.tenant or principal.only_session not in (None, session.id):
            return None
        created_it = session.creator == principal.actor
        if session.workspace_id is None:
            role, available = principal.role("owner" if created_it else None), True
        else:
            role = principal.role(summary.granted)
            available = session.workspace_id in catalog.workspaces and (
                can_operate(summary.creator_granted) or (session.tenant, session.creator) == ADMIN
            )
        if role is None:
            return None
        agent = catalog.agents.get(session.agent_id)
        return SessionView(
            session,
            summary.head,
            summary.turn,
            operates=can_operate(role) and not principal.read_only,
            uses_agent=agent is not None and agent.open_to(principal),
            available=available,
            manages=(created_it or principal.admin) and not principal.read_only,
            can_fork=can_operate(role) and not principal.read_only and not principal.only_session,
            failed=self._registry.has_failed(session.id),
        )
