"""`greenroom sessions`: the list, and each Session's lifecycle."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

from greenroom_storage.errors import Invalid

from .output import ago, note, one_line, report, table, to_json, write
from .target import SHORT_ID, AsJson, SessionId, Target, targeted
from .turns import fork, turns

if TYPE_CHECKING:
    from greenroom_http.wire.public import Session

app = typer.Typer()


@app.callback(invoke_without_command=True)
@app.command("list", help="List Sessions, newest first. The same as `sessions` alone.")
@targeted
def list_sessions(
    target: Target,
    context: Context,
    search: Annotated[str | None, Option(help="Only those whose title contains this.")] = None,
    archived: Annotated[bool, Option("--archived", help="List the archived ones instead.")] = False,
    limit: Annotated[int, Option(min=0, help="How many at most; 0 for all.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List Sessions, newest first, or change one."""
    if context.invoked_subcommand:
        if target != Target():  # or else the command would go to another server than the one named
            context.fail(f"Put --data-dir and --config after `{context.invoked_subcommand}`.")
        return
    found = target.client.sessions(archive_state="archived" if archived else "unarchived", title=search)
    shown = list(islice(found, limit or None))
    if as_json:
        write(to_json(shown, 2))
    else:
        empty = f"No Sessions yet. Start one with: {target.command('chat')}"
        headings = ("id", "state", "agent", "workspace", "updated", "title")
        table(headings, map(_row, shown), empty="No Session matches." if search or archived else empty)
    if next(found, None):
        note(f"These are the newest {limit}. Pass --limit 0 for all.", "dim")


def _row(session: "Session") -> tuple[str, ...]:
    state: str = session.status
    if turn := session.active_turn:
        state = "needs answer" if turn.pending_action_id else turn.status
    elif state == "active":
        state = "turn failed" if session.latest_turn and session.latest_turn.status == "failed" else "idle"
    if queue := session.queue:
        state += f", {queue.length} {'paused' if queue.paused else 'queued'}"
    workspace = session.workspace.workspace_id if session.workspace else "-"
    return (
        session.id[:SHORT_ID],
        state,
        session.agent_id,
        workspace,
        ago(session.updated_at),
        f"{'(child) ' * bool(session.parent_session_id)}{session.title or ''}",
    )


app.command()(turns)
app.command()(fork)


@app.command()
@targeted
def rename(
    target: Target,
    session: SessionId,
    title: Annotated[str, Argument(help="One line.")],
    as_json: AsJson = False,
) -> None:
    """Give a Session a title."""
    renamed = target.client.rename_session(target.session_id(session), title)
    report(renamed, f"Renamed {renamed.id}.", as_json=as_json)


@app.command()
@targeted
def cancel(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Cancel a Session's running Turn."""
    found = target.session(session)
    if found.active_turn is None:
        raise Invalid("turn_not_found", "That Session has no running Turn.")
    admitted = target.client.cancel(found.id, found.active_turn.id)
    report(admitted, f"Cancelling the Turn of {found.id}.", as_json=as_json)


@app.command()
@targeted
def close(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Close a Session for good. It stays readable."""
    done = target.client.close_session(target.session_id(session))
    report(done, f"Closed {done.session_id}.", as_json=as_json)


@app.command()
@targeted
def archive(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Hide a closed Session from the list."""
    done = target.client.archive_session(target.session_id(session))
    report(done, f"Archived {done.session_id}.", as_json=as_json)


@app.command()
@targeted
def unarchive(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Bring an archived Session back to the list. It stays closed."""
    found = target.client.unarchive_session(target.session_id(session))
    report(found, f"Unarchived {found.id}.", as_json=as_json)


@app.command()
@targeted
def delete(
    target: Target,
    session: SessionId,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a Session with its history and artifacts."""
    found = target.session(session)
    if not yes:
        if not sys.stdin.isatty():
            raise Invalid("confirmation_required", "Deleting cannot be undone. Pass --yes to go ahead.")
        typer.confirm(f"Delete {one_line(found.title or found.id)} for good?", abort=True, err=True)
    report(target.client.delete_session(found.id), f"Deleted {found.id}.", as_json=as_json)


@app.command()
@targeted
def rebuild(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Project a Session's messages again from its event log. For the administrator."""
    begun = target.client.rebuild(target.session_id(session))
    report(begun, f"Rebuilding {begun.session_id}.", as_json=as_json)
