"""`greenroom status`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .output import report
from .target import AsJson, Target, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.access import LiveSession, Status


@targeted
def status(target: Target, as_json: AsJson = False) -> None:
    """Show what the server offers and, to the administrator, its live supervision tree."""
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
        if cluster := node.cluster:
            rows["Node"] = cluster.node_id + ("" if cluster.leased else " (without its lease)")
            rows["Other nodes"] = ", ".join(cluster.peers) or "none"
    heading = f"Greenroom {node.version} is running at {node.url}" if node else "Greenroom is running"
    lines = [heading, *(f"  {f'{name}:':15}{value}" for name, value in rows.items())]
    lines += ["", *_tree(node)] if node else []
    shown = {"identity": me, "agents": agents, "workspaces": workspaces, "server": node}
    report(shown, "\n".join(lines), as_json=as_json)


def _tree(node: "Status") -> Iterator[str]:
    yield "node"
    loads = {
        "sessions": [_count(node.session_actors, "actor"), _count(node.running_turns, "running Turn")],
        "http": [_count(node.connections, "connection"), _count(node.viewers, "viewer")],
    }
    sessions = [_session(session) for session in node.sessions]
    sessions += [f"and {more:,} more"] if (more := node.session_actors - len(sessions)) else []
    for task in node.tasks:
        last = task is node.tasks[-1]
        notes = ["running" if task.running else "stopped", *loads.get(task.name, ())]
        notes += [_count(task.restarts, "restart")] if task.restarts else []
        yield f"{'└──' if last else '├──'} {task.name:22}{', '.join(notes)}"
        for line in sessions if task.name == "sessions" else ():
            yield f"{' ' if last else '│'}   {'└──' if line is sessions[-1] else '├──'} {line}"


def _session(session: "LiveSession") -> str:
    notes = ["failed" if session.failed else "in a Turn" if session.running_turn else "idle"]
    notes += [f"{_count(session.mailbox_depth, 'command')} waiting"] if session.mailbox_depth else []
    notes += [f"{_count(session.projection_lag, 'event')} to project"] if session.projection_lag else []
    return f"{session.id}  {', '.join(notes)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
