"""Sessions, their lifecycle, their Turns and their Operations."""

from collections.abc import Awaitable
from typing import Any, cast, get_args

from greenroom_actors.paging import Page
from greenroom_actors.usecases.admission import Admitted, NewFork, NewSession
from greenroom_actors.usecases.gate import SessionView
from greenroom_actors.usecases.reads import OperationView
from greenroom_storage.errors import Invalid, NotFound
from greenroom_storage.queries import sessions
from greenroom_storage.records.sessions import OperationType

from .. import views
from ..call import Call
from ..routing import Router
from ..wire import public, webshell
from ..wire.common import ArchiveState, Id, Limit

MAX_METADATA = 16

api = Router("public", "/v1/agents/sessions")
shell = Router("webshell", webshell.PREFIX)
ROUTERS = [api, shell]


async def admit(call: Call, command: Awaitable[Admitted]) -> tuple[OperationView, bool]:
    """A command's Operation as it stands now, and whether this was a replay."""
    admitted = await command
    call.mark_replay(admitted.replayed)
    return await call.core.reads.progress(admitted.operation), admitted.replayed


async def _create(
    call: Call, key: str, body: public.CreateSession | webshell.ShellCreateSession, title: str | None
) -> tuple[OperationView, bool]:
    if body.plan_mode or body.model_id:
        raise Invalid(
            "unsupported_feature", "Plan mode and the model are set in the agent's own configuration."
        )
    workspace = body.workspace or None
    new = NewSession(
        body.agent_id,
        [block.text for block in body.input or ()],
        title,
        workspace.workspace_id if workspace else None,
        workspace.cwd_relative if workspace else ".",
        body.approval_mode,
    )
    return await admit(call, call.core.admission.create(call.principal, key, new))


def _title_in(metadata: dict[str, Any]) -> str | None:
    if len(metadata) > MAX_METADATA or not all(isinstance(value, str) for value in metadata.values()):
        raise Invalid("invalid_metadata", f"Metadata has at most {MAX_METADATA} values, all strings.")
    if metadata.keys() - {"title"}:
        raise Invalid("unsupported_feature", "The only metadata key is title.")
    return metadata.get("title")


@api("POST", "", "operator", status=202)
async def create(call: Call, idempotency_key: str, body: public.CreateSession) -> public.Session:
    """Create a Session and, if there is input, start its first Turn.

    Without `workspace` it is private to its creator, gets a scratch directory and needs no role.
    """
    if body.stream:
        raise Invalid("unsupported_feature", "Create the Session, then stream from its events route.")
    if body.agent_revision not in (None, views.AGENT_REVISION):
        raise NotFound("agent_not_found", f"Agents have one revision, {views.AGENT_REVISION!r}.")
    in_metadata = _title_in(body.metadata or {})
    view, _ = await _create(call, idempotency_key, body, body.title or in_metadata)
    return await read(call, view.operation.session_id)


@shell("POST", "/sessions/create", "operator", status=202)
async def create_session(call: Call, body: webshell.ShellCreateSession) -> webshell.ShellAdmission:
    """Create a Session and, if there is input, start its first Turn."""
    view, replayed = await _create(call, body.idempotency_key, body, body.title)
    return webshell.ShellAdmission(view.operation.session_id, "accepted", replayed, view.operation.turn_id)


@api("POST", "/{sessionId}/fork", "operator", status=202)
async def fork(call: Call, session_id: str, idempotency_key: str, body: public.ForkSession) -> public.Session:
    """Create a Session with this one's history, up to the end of a Turn. Files are not rewound."""
    new = NewFork(body.turn_id, body.agent_id, body.title)
    view, _ = await admit(call, call.core.admission.fork(call.principal, session_id, idempotency_key, new))
    return await read(call, view.operation.session_id)


@shell("POST", "/sessions/fork", "operator", status=202)
async def fork_session(call: Call, body: webshell.ShellFork) -> webshell.ShellAdmission:
    """Create a Session with this one's history, up to the end of a Turn. Files are not rewound."""
    new = NewFork(body.turn_id, body.agent_id, body.title)
    command = call.core.admission.fork(call.principal, body.session_id, body.idempotency_key, new)
    view, replayed = await admit(call, command)
    return webshell.ShellAdmission(view.operation.session_id, "accepted", replayed)


async def _page(
    call: Call, cursor: str | None, limit: int, state: str, title: str | None
) -> Page[SessionView]:
    if state not in get_args(sessions.ArchiveState):
        raise Invalid("invalid_archive_state", "The archive state is all, unarchived or archived.")
    archive_state = cast(sessions.ArchiveState, state)
    return await call.core.session_list.page(call.principal, cursor, limit, archive_state, title or "")


@api("GET", "", "signed_in")
async def list_sessions(
    call: Call,
    cursor: str | None = None,
    limit: Limit = 20,
    archive_state: ArchiveState = "all",
    title_query: str | None = None,
) -> public.SessionPage:
    """List the Sessions that the caller may read, newest first."""
    page = await _page(call, cursor, limit, archive_state, title_query)
    data = [views.public_session(view) for view in page.members]
    return public.SessionPage(data=data, **views.page_fields(page.next_cursor))


@shell("POST", "/sessions/query", "signed_in")
async def query_sessions(call: Call, body: webshell.ShellSessionsQuery) -> webshell.ShellSessionPage:
    """List the Sessions that the caller may read, newest first."""
    page = await _page(call, body.cursor, body.limit, body.archive_state, body.title_query)
    data = [views.shell_session(view) for view in page.members]
    return webshell.ShellSessionPage(data=data, **views.page_fields(page.next_cursor))


@api("GET", "/{sessionId}", "reader")
async def read(call: Call, session_id: str) -> public.Session:
    """Get a Session."""
    return views.public_session(await call.core.gate.open(call.principal, session_id))


@shell("POST", "/sessions/get", "reader")
async def get_session(call: Call, body: webshell.ShellSessionRequest) -> webshell.ShellSession:
    """Get a Session."""
    return views.shell_session(await call.core.gate.open(call.principal, body.session_id))


async def _after(call: Call, command: Awaitable[Admitted]) -> SessionView:
    view, _ = await admit(call, command)
    return await call.core.gate.open(call.principal, view.operation.session_id, deleted_too=True)


@api("PATCH", "/{sessionId}", "operator")
async def rename(
    call: Call, session_id: str, idempotency_key: str, body: public.RenameSession
) -> public.Session:
    """Rename an active Session."""
    command = call.core.admission.rename(call.principal, session_id, idempotency_key, body.title)
    return views.public_session(await _after(call, command))


@shell("POST", "/sessions/rename", "operator")
async def rename_session(call: Call, body: webshell.ShellRename) -> webshell.ShellRenamed:
    """Rename an active Session."""
    command = call.core.admission.rename(call.principal, body.session_id, body.idempotency_key, body.title)
    _, replayed = await admit(call, command)
    session = (await call.core.gate.open(call.principal, body.session_id, deleted_too=True)).session
    return webshell.ShellRenamed(session.id, session.title or "", replayed)


def _declare_transition(type: OperationType, method: str, path: str, description: str) -> None:
    async def on_public(call: Call, session_id: str, idempotency_key: str) -> public.Operation:
        command = call.core.admission.transition(call.principal, session_id, idempotency_key, type)
        return views.public_operation(*await admit(call, command))

    async def on_shell(call: Call, body: webshell.ShellCommand) -> webshell.ShellOperation:
        command = call.core.admission.transition(call.principal, body.session_id, body.idempotency_key, type)
        return views.shell_operation(*await admit(call, command))

    on_public.__name__ = on_shell.__name__ = f"{type}_session"
    on_public.__doc__ = on_shell.__doc__ = description
    api(method, path, "creator", status=202)(on_public)
    shell("POST", f"/sessions/{type}", "creator", status=202)(on_shell)


_declare_transition("close", "POST", "/{sessionId}/close", "Close a Session for good. It stays readable.")
_declare_transition("archive", "POST", "/{sessionId}/archive", "Archive a closed Session.")
_declare_transition(
    "delete", "DELETE", "/{sessionId}", "Delete a Session. Its bytes go after the grace period."
)


@api("POST", "/{sessionId}/unarchive", "creator")
async def unarchive(call: Call, session_id: str, idempotency_key: str) -> public.Session:
    """Take a Session out of the archive. It is then closed."""
    command = call.core.admission.transition(call.principal, session_id, idempotency_key, "unarchive")
    return views.public_session(await _after(call, command))


@shell("POST", "/sessions/unarchive", "creator")
async def unarchive_session(call: Call, body: webshell.ShellCommand) -> webshell.ShellSession:
    """Take a Session out of the archive. It is then closed."""
    command = call.core.admission.transition(
        call.principal, body.session_id, body.idempotency_key, "unarchive"
    )
    return views.shell_session(await _after(call, command))


@api("GET", "/{sessionId}/operations/{operationId}", "reader")
async def read_operation(call: Call, session_id: str, operation_id: Id) -> public.Operation:
    """Get an Operation, also after the Session's deletion."""
    return views.public_operation(await call.core.reads.operation(call.principal, session_id, operation_id))


@shell("POST", "/operations/query", "reader")
async def query_operation(call: Call, body: webshell.ShellOperationRequest) -> webshell.ShellOperation:
    """Get an Operation, also after the Session's deletion."""
    return views.shell_operation(
        await call.core.reads.operation(call.principal, body.session_id, body.operation_id)
    )


@api("GET", "/{sessionId}/turns", "reader")
async def list_turns(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 20
) -> public.TurnPage:
    """List a Session's Turns, newest first."""
    page = await call.core.reads.turns(call.principal, session_id, cursor, limit)
    data = [views.public_turn(turn) for turn in page.members]
    return public.TurnPage(data=data, **views.page_fields(page.next_cursor))


@api("GET", "/{sessionId}/turns/{turnId}", "reader")
async def read_turn(call: Call, session_id: str, turn_id: Id) -> public.Turn:
    """Get a Turn."""
    return views.public_turn(await call.core.reads.turn(call.principal, session_id, turn_id))
