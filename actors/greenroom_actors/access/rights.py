"""What a caller may do with a Session. Pure."""

import msgspec

from greenroom_storage.errors import Conflict, Forbidden, NotFound
from greenroom_storage.records.heads import Head
from greenroom_storage.records.sessions import Session, Summary, Turn

from ..catalog import Catalog
from .principal import ADMIN, Principal, can_operate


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

    def require_workspace(self) -> None:
        if not self.available:
            raise Conflict(
                "workspace_unavailable",
                "The Session's Workspace is no longer offered, "
                "or its creator is no longer an operator there.",
            )

    def require_agent(self, catalog: Catalog) -> None:
        if self.session.agent_id not in catalog.agents:
            raise NotFound("agent_not_found", f"The agent {self.session.agent_id!r} is no longer configured.")
        if not self.uses_agent:
            raise Forbidden("session_operation_forbidden", "This Session's agent is not open to you.")


def view_of(principal: Principal, summary: Summary, catalog: Catalog) -> SessionView | None:
    """None if the caller may not read the Session."""
    session = summary.session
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
        failed=summary.head.failed,
    )
