"""What keeps deleted Sessions from being collected, and releasing exclusive Workspaces."""

from greenroom_actors.usecases.releases import Holding
from greenroom_actors.usecases.retirements import RetirementView

from .. import views
from ..call import Call
from ..routing import Router
from ..wire import retention as wire
from ..wire.common import Limit

admin = Router("node", "/v1/admin/retirements")
api = Router("public", "/v1/agents/workspaces/{workspaceId}")
ROUTERS = [admin, api]


def _retirement(view: RetirementView) -> wire.Retirement:
    retirement = view.retirement
    return wire.Retirement(
        retirement.session_id,
        retirement.stage,
        retirement.deleted_at // 1000,
        view.grace_ends_at // 1000,
        view.blockers,
        retirement.failure,
        view.recovery_status,
        view.recovery_detail_code,
    )


def _holding(holding: Holding) -> wire.Holding:
    since = holding.since and holding.since // 1000
    return wire.Holding(holding.workspace_id, holding.exclusive, holding.session_id, since, holding.frozen)


@admin("GET", "", "admin")
async def list_retirements(call: Call, cursor: str | None = None, limit: Limit = 50) -> wire.RetirementPage:
    """List the deleted Sessions that are not collected yet, oldest first, with what blocks each."""
    page = await call.core.retirements.page(call.principal, cursor, limit)
    data = [_retirement(view) for view in page.members]
    return wire.RetirementPage(data=data, **views.page_fields(page.next_cursor))


@admin("GET", "/{sessionId}", "admin")
async def read_retirement(call: Call, session_id: str) -> wire.Retirement:
    """Get how far a deleted Session's collection is, and what blocks it."""
    return _retirement(await call.core.retirements.get(call.principal, session_id))


@admin("DELETE", "/{sessionId}/protection", "admin")
async def lift_protection(call: Call, session_id: str) -> wire.Retirement:
    """Lift a deleted Session's recovery protection, so that it is collected like any other."""
    return _retirement(await call.core.retirements.lift_protection(call.principal, session_id))


@api("GET", "/holder", "workspace_owner")
async def read_holder(call: Call, workspace_id: str) -> wire.Holding:
    """Get the Session that holds an exclusive Workspace."""
    return _holding(await call.core.releases.holding(call.principal, workspace_id))


@api("POST", "/release", "workspace_owner")
async def release_workspace(call: Call, workspace_id: str, body: wire.Release) -> wire.Holding:
    """Close and freeze the Session that holds an exclusive Workspace, and free that on a clean inventory.

    Otherwise the answer is 409 `csi_application_inventory_blocked`, and the Session stays frozen.
    """
    return _holding(await call.core.releases.release(call.principal, workspace_id, body.holder))


@api("DELETE", "/release", "workspace_owner")
async def abandon_release(call: Call, workspace_id: str) -> wire.Holding:
    """Thaw the Session of a release that did not end, so that it can be deleted. It keeps the Workspace."""
    return _holding(await call.core.releases.abandon(call.principal, workspace_id))
