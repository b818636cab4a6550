"""The client's calls about credentials, Workspaces and the server itself."""

from greenroom_http.wire import access, retention
from greenroom_http.wire.common import Role
from greenroom_http.wire.store import InventoryReport

from . import paths
from .calls import Calls
from .inventory import OnProgress, read_inventory
from .streams import AsyncStream, paged


class Management(Calls):
    # Credentials and grants. These take no idempotency key, so what may have arrived is not sent again.

    async def create_link(self) -> access.Issued:
        """Its `url` signs one browser in to the web shell."""
        return await self._transport.request("POST", "/v1/auth/links", access.Issued)

    async def create_token(
        self,
        actor: str | None = None,
        *,
        expires_in: int = 900,
        session_id: str | None = None,
        read_only: bool = False,
    ) -> access.Issued:
        """A short-lived token for a front end. Another `actor` needs a delegate key."""
        body = access.CreateToken(actor, expires_in, session_id, read_only)
        return await self._transport.request("POST", "/v1/auth/tokens", access.Issued, body)

    async def create_ticket(self, session_id: str, artifact_id: str | None = None) -> access.Issued:
        """Its `url` opens the Session's stream, or an artifact, with no header."""
        path, body = paths.sessions(session_id, "tickets"), access.CreateTicket(artifact_id)
        return await self._transport.request("POST", path, access.Issued, body)

    async def grants(self, workspace: str) -> list[access.Grant]:
        return (await self._get(paths.workspaces(workspace, "grants"), access.GrantPage)).data

    async def grant(
        self, workspace: str, actor: str, role: Role, *, tenant: str | None = None
    ) -> access.Grant:
        """Give a role in place of any other. The tenant is the caller's by default."""
        path, body = paths.workspaces(workspace, "grants"), access.PutGrant(actor, role, tenant)
        return await self._transport.request("PUT", path, access.Grant, body)

    async def revoke(self, workspace: str, actor: str, *, tenant: str | None = None) -> access.Grant:
        path = paths.workspaces(workspace, "grants")
        return await self._transport.request("DELETE", path, access.Grant, actor=actor, tenant=tenant)

    async def holder(self, workspace: str) -> retention.Holding:
        """Which Session holds an exclusive Workspace."""
        return await self._get(paths.workspaces(workspace, "holder"), retention.Holding)

    async def release(self, workspace: str, session_id: str) -> retention.Holding:
        """Close the Session that holds an exclusive Workspace, and free that on a clean inventory."""
        path, body = paths.workspaces(workspace, "release"), retention.Release(session_id)
        return await self._transport.request("POST", path, retention.Holding, body, slow=True)

    async def abandon_release(self, workspace: str) -> retention.Holding:
        path = paths.workspaces(workspace, "release")
        return await self._transport.request("DELETE", path, retention.Holding)

    # The administrator's.

    async def create_key(
        self, tenant: str, actor: str, *, label: str = "", delegate: bool = False
    ) -> access.Issued:
        body = access.CreateKey(tenant, actor, label, delegate)
        return await self._transport.request("POST", paths.admin("keys"), access.Issued, body)

    async def keys(self) -> list[access.Credential]:
        """The living keys and browser sign-ins."""
        return (await self._get(paths.admin("keys"), access.CredentialPage)).data

    async def revoke_key(self, key_id: str) -> access.Credential:
        """End a key, a token or a sign-in, with all that descends from it."""
        return await self._transport.request("DELETE", paths.admin("keys", key_id), access.Credential)

    async def status(self) -> access.Status:
        return await self._get(paths.admin("status"), access.Status)

    async def inventory(
        self, session_id: str | None = None, *, on_progress: OnProgress | None = None
    ) -> InventoryReport:
        """Audit all that is stored, or one Session's part of it. It is clean if it has no `blockers`."""
        return await read_inventory(self._transport, session_id, on_progress)

    async def rebuild(self, session_id: str) -> access.Rebuilding:
        """Project a Session's Items again from its event log."""
        path = paths.admin("sessions", session_id, "rebuild")
        return await self._transport.request("POST", path, access.Rebuilding)

    def retirements(self) -> AsyncStream[retention.Retirement]:
        """The deleted Sessions that are not collected yet, oldest first."""
        return paged(lambda cursor: self._page(paths.admin("retirements"), retention.RetirementPage, cursor))

    async def retirement(self, session_id: str) -> retention.Retirement:
        return await self._get(paths.admin("retirements", session_id), retention.Retirement)

    async def lift_protection(self, session_id: str) -> retention.Retirement:
        path = paths.admin("retirements", session_id, "protection")
        return await self._transport.request("DELETE", path, retention.Retirement)
