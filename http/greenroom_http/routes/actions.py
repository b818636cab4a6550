"""Actions: approvals and questions."""

import msgspec

from greenroom_actors.sessions.approvals import decode_options
from greenroom_actors.sessions.commands import Answer
from greenroom_actors.usecases.reads import OperationView

from .. import views
from ..call import Call
from ..routing import Router
from ..wire import public, shell_actions, webshell
from ..wire.common import ActionInput, Limit, Option
from .sessions import admit

api = Router("public", "/v1/agents/sessions/{sessionId}/actions")
shell = Router("webshell", f"{webshell.PREFIX}/actions")
ROUTERS = [api, shell]


@api("GET", "", "reader")
async def list_actions(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 20
) -> public.ActionPage:
    """List the Actions that wait for an answer. There is at most one."""
    actions = await call.core.reads.requested_actions(call.principal, session_id, cursor, limit)
    return public.ActionPage([views.public_action(action) for action in actions], False, None)


@shell("POST", "/query", "reader")
async def query_actions(call: Call, body: shell_actions.ShellActionsQuery) -> shell_actions.ShellActionPage:
    """List the Actions that wait for an answer. There is at most one."""
    actions = await call.core.reads.requested_actions(
        call.principal, body.session_id, body.cursor, body.limit
    )
    return shell_actions.ShellActionPage(False, None, [views.shell_action(action) for action in actions])


@shell("POST", "/decisions/query", "reader")
async def query_decisions(
    call: Call, body: shell_actions.ShellDecisionsQuery
) -> shell_actions.ShellDecisions:
    """Who answered the Actions of these Turns, and how. In no order."""
    found = await call.core.reads.decided_actions(call.principal, body.session_id, body.turn_ids)
    return shell_actions.ShellDecisions(
        [
            shell_actions.ShellDecision(
                action.turn_id, action.call_id, Option(option.id, option.label), actor
            )
            for action in found
            for option in decode_options(action.options)
            if option.id == action.option_id and (actor := action.decided_by)
        ]
    )


@api("GET", "/{actionId}", "reader")
async def read_action(call: Call, session_id: str, action_id: str) -> public.Action:
    """Get an Action in any state, with who decided it."""
    return views.public_action(await call.core.reads.action(call.principal, session_id, action_id))


@shell("POST", "/get", "reader")
async def get_action(call: Call, body: shell_actions.ShellActionRequest) -> shell_actions.ShellAction:
    """Get an Action in any state, with who decided it."""
    return views.shell_action(await call.core.reads.action(call.principal, body.session_id, body.action_id))


@api("GET", "/{actionId}/input", "reader", result=ActionInput)
async def read_action_input(call: Call, session_id: str, action_id: str) -> msgspec.Raw:
    """Get the whole input, and the whole diffs, that an Action asks about."""
    return msgspec.Raw(await call.core.reads.action_input(call.principal, session_id, action_id))


@shell("POST", "/input", "reader", result=ActionInput)
async def get_action_input(call: Call, body: shell_actions.ShellActionRequest) -> msgspec.Raw:
    """Get the whole input, and the whole diffs, that an Action asks about."""
    return await read_action_input(call, body.session_id, body.action_id)


async def _respond(
    call: Call,
    session_id: str,
    key: str,
    action_id: str,
    response: public.ActionResponse | shell_actions.ShellActionResponse,
) -> tuple[OperationView, bool]:
    answer = Answer(**msgspec.structs.asdict(response))
    return await admit(call, call.core.admission.respond(call.principal, session_id, key, action_id, answer))


@api("POST", "/{actionId}/responses", "operator", status=202)
async def answer_action(
    call: Call, session_id: str, action_id: str, idempotency_key: str, body: public.ActionResponse
) -> public.Operation:
    """Answer an Action with one of its options. The first answer wins."""
    return views.public_operation(*await _respond(call, session_id, idempotency_key, action_id, body))


@shell("POST", "/respond", "operator", status=202)
async def respond(call: Call, body: shell_actions.ShellRespond) -> webshell.ShellOperation:
    """Answer an Action with one of its options. The first answer wins."""
    admitted = await _respond(call, body.session_id, body.idempotency_key, body.action_id, body.response)
    return views.shell_operation(*admitted)
