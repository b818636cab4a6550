"""Discovering agents and Workspaces, and granting roles on Workspaces."""

from collections.abc import Callable

import msgspec

from greenroom_storage.database import save
from greenroom_storage.errors import Forbidden, NotFound
from greenroom_storage.queries import access
from greenroom_storage.records.access import Grant, Role

from ..access.principal import Principal, can_operate, check_identity
from ..access.rechecks import Rechecker
from ..catalog import Agent, Workspace
from ..paging import Page, check_limit, cut_page, decode_cursor
from ..sessions.context import Context


class WorkspaceView(msgspec.Struct, frozen=True):
    workspace: Workspace
    role: Role
    can_create_session: bool


class Workspaces:
    def __init__(self, context: Context, rechecker: Rechecker) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._rechecker = rechecker
        self.grant_listeners: set[Callable[[Grant], None]] = set()

    def agents(self, principal: Principal) -> list[Agent]:
        return [agent for agent in self._catalog.agents.values() if agent.open_to(principal)]

    async def page(
        self, principal: Principal, cursor: str | None, limit: int
    ) -> tuple[Page[WorkspaceView], WorkspaceView | None]:
        """Readable Workspaces by id, and the one to offer first for a new Session."""
        code, scope = "invalid_workspace_cursor", ("workspaces", principal.tenant, principal.actor, limit)
        check_limit(limit, code=code)
        after = decode_cursor(cursor, scope, str, code) or ""
        readable = await self._readable(principal)
        usable = [view for view in readable.values() if view.can_create_session]
        default = min(usable, key=lambda view: view.workspace.id != "default", default=None)
        rest = [view for view in readable.values() if view.workspace.id > after]
        return cut_page(rest, limit, scope, lambda view: view.workspace.id), default

    async def get(self, principal: Principal, workspace_id: str) -> WorkspaceView:
        if (view := (await self._readable(principal)).get(workspace_id)) is None:
            raise NotFound(
                "workspace_not_found", f"There is no Workspace {workspace_id!r} that you may read."
            )
        return view

    async def for_new_session(self, principal: Principal, workspace_id: str) -> Workspace:
        view = await self.get(principal, workspace_id)
        if not view.can_create_session:
            raise Forbidden("workspace_forbidden", "Creating a Session here needs the operator role.")
        return view.workspace

    async def grants(self, principal: Principal, workspace_id: str) -> list[Grant]:
        await self.require_owner(principal, workspace_id, principal.tenant)
        grants = await self._database.read(access.grants_on, workspace_id)
        return [grant for grant in grants if principal.admin or grant.tenant == principal.tenant]

    async def grant(self, principal: Principal, grant: Grant) -> None:
        check_identity(grant.tenant, grant.actor)
        await self.require_owner(principal, grant.workspace_id, grant.tenant)
        await self._database.write(save, [grant])
        self._announce(grant)

    async def revoke(self, principal: Principal, workspace_id: str, tenant: str, actor: str) -> Grant:
        await self.require_owner(principal, workspace_id, tenant)
        if (grant := await self._database.write(access.drop_grant, tenant, actor, workspace_id)) is None:
            raise NotFound(
                "grant_not_found", f"{actor!r} of tenant {tenant!r} has no role on {workspace_id!r}."
            )
        self._announce(grant)
        return grant

    def _announce(self, grant: Grant) -> None:
        self._rechecker.hurry()
        for listener in self.grant_listeners:
            listener(grant)

    async def require_owner(self, principal: Principal, workspace_id: str, tenant: str) -> None:
        """An owner manages the roles of its own tenant; the administrator, those of all."""
        # Grants outlive a Workspace's place in the configuration, so the administrator can always end them.
        existing = await self._database.read(access.grants_on, workspace_id) if principal.admin else []
        if not existing:
            view = await self.get(principal, workspace_id)
            if view.role != "owner" or (tenant != principal.tenant and not principal.admin):
                raise Forbidden(
                    "workspace_forbidden", "Only a Workspace's owners manage their tenant's roles."
                )
        if not principal.holds_key:
            raise Forbidden("key_required", "Managing roles needs a key, not a token.")

    async def _readable(self, principal: Principal) -> dict[str, WorkspaceView]:
        if principal.only_session:
            return {}
        grants = []
        if not principal.admin:
            grants = await self._database.read(access.grants_of, principal.tenant, principal.actor)
        granted = {grant.workspace_id: grant.role for grant in grants}
        return {
            workspace_id: WorkspaceView(workspace, role, can_operate(role) and not principal.read_only)
            for workspace_id, workspace in sorted(self._catalog.workspaces.items())
            if (role := principal.role(granted.get(workspace_id)))
        }
