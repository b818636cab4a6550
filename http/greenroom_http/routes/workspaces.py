"""Agents, Workspaces and the grants on them."""

from msgspec.structs import asdict

from greenroom_storage.records.access import Grant

from .. import views
from ..call import Call
from ..routing import Router
from ..wire import access, public, webshell
from ..wire.common import Limit

api = Router("public", "/v1/agents")
shell = Router("webshell", webshell.PREFIX)
ROUTERS = [api, shell]


@api("GET", "", "signed_in")
async def list_agents(call: Call) -> public.AgentPage:
    """List the agents that the caller may use."""
    agents = call.core.workspaces.agents(call.principal)
    return public.AgentPage(
        False, None, [public.Agent(agent.id, **views.agent_fields(agent)) for agent in agents]
    )


@shell("POST", "/agents/query", "signed_in")
async def query_agents(call: Call, body: webshell.ShellRequest) -> webshell.ShellAgentPage:
    """List the agents that the caller may use."""
    agents = call.core.workspaces.agents(call.principal)
    data = [webshell.ShellAgent(agent.id, **views.agent_fields(agent)) for agent in agents]
    return webshell.ShellAgentPage(False, None, data)


@api("GET", "/workspaces", "signed_in")
async def list_workspaces(call: Call, cursor: str | None = None, limit: Limit = 50) -> public.WorkspacePage:
    """List the Workspaces that the caller may read, by id."""
    page, default = await call.core.workspaces.page(call.principal, cursor, limit)
    return public.WorkspacePage(
        data=[views.public_workspace(view) for view in page.members],
        default_workspace=views.public_workspace(default) if default else None,
        capabilities=public.WorkspaceCapabilities(**views.WORKSPACE_CAPABILITIES),
        **views.page_fields(page.next_cursor),
    )


@shell("POST", "/workspaces/query", "signed_in")
async def query_workspaces(call: Call, body: webshell.ShellWorkspacesQuery) -> webshell.ShellWorkspacePage:
    """List the Workspaces that the caller may read, by id."""
    page, default = await call.core.workspaces.page(call.principal, body.cursor, body.limit)
    return webshell.ShellWorkspacePage(
        data=[views.shell_workspace(view) for view in page.members],
        default_workspace=views.shell_workspace(default) if default else None,
        capabilities=webshell.ShellWorkspaceCapabilities(**views.WORKSPACE_CAPABILITIES),
        **views.page_fields(page.next_cursor),
    )


@api("GET", "/workspaces/{workspaceId}", "reader")
async def read_workspace(call: Call, workspace_id: str) -> public.Workspace:
    """Get a Workspace."""
    return views.public_workspace(await call.core.workspaces.get(call.principal, workspace_id))


@shell("POST", "/workspaces/get", "reader")
async def get_workspace(call: Call, body: webshell.ShellWorkspaceRequest) -> webshell.ShellWorkspace:
    """Get a Workspace."""
    return views.shell_workspace(await call.core.workspaces.get(call.principal, body.workspace_id))


@api("GET", "/workspaces/{workspaceId}/grants", "workspace_owner")
async def list_grants(call: Call, workspace_id: str) -> access.GrantPage:
    """List who has a role on a Workspace."""
    grants = await call.core.workspaces.grants(call.principal, workspace_id)
    return access.GrantPage(False, None, [access.Grant(**asdict(grant)) for grant in grants])


@api("PUT", "/workspaces/{workspaceId}/grants", "workspace_owner")
async def put_grant(call: Call, workspace_id: str, body: access.PutGrant) -> access.Grant:
    """Give an actor a role on a Workspace, in place of any it had."""
    grant = Grant(body.tenant or call.principal.tenant, body.actor, workspace_id, body.role)
    await call.core.workspaces.grant(call.principal, grant)
    return access.Grant(**asdict(grant))


@api("DELETE", "/workspaces/{workspaceId}/grants", "workspace_owner")
async def delete_grant(call: Call, workspace_id: str, actor: str, tenant: str | None = None) -> access.Grant:
    """Take an actor's role away. Its open streams and downloads end."""
    grant = await call.core.workspaces.revoke(
        call.principal, workspace_id, tenant or call.principal.tenant, actor
    )
    return access.Grant(**asdict(grant))
