"""`greenroom status`."""

from .output import report
from .target import AsJson, Target, targeted


@targeted
def status(target: Target, as_json: AsJson = False) -> None:
    """Show what the server offers and how busy it is."""
    client = target.client
    me, agents, workspaces = client.identity(), client.agents(), list(client.workspaces())
    node = client.status() if me.admin and me.credential and me.credential.kind == "key" else None
    rows = {
        "You": f"{me.actor} of tenant {me.tenant}",
        "Agents": ", ".join(f"{agent.id} ({agent.kind})" for agent in agents) or "none",
        "Workspaces": ", ".join(f"{workspace.id} ({workspace.role})" for workspace in workspaces) or "none",
    }
    if node:
        rows["Live Sessions"], rows["Viewers"] = str(node.session_actors), str(node.viewers)
        rows["Shared"] = "yes, so the sandbox is required" if node.shared else "no, only you can sign in"
    heading = f"Greenroom {node.version} is running at {node.url}" if node else "Greenroom is running"
    lines = [heading, *(f"  {f'{name}:':15}{value}" for name, value in rows.items())]
    shown = {"identity": me, "agents": agents, "workspaces": workspaces, "server": node}
    report(shown, "\n".join(lines), as_json=as_json)
