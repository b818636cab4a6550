"""Records as each surface shows them. What both show alike is worked out once."""

from typing import Any

import msgspec

from greenroom_actors.catalog import Agent
from greenroom_actors.projection.ids import input_item_id
from greenroom_actors.projection.pager import WholeItem
from greenroom_actors.sessions.approvals import INPUT_REVISION, POLICY_REVISION
from greenroom_actors.sessions.queue import decode_texts
from greenroom_actors.sessions.usage import duration_of, tokens_of
from greenroom_actors.usecases.gate import SessionView
from greenroom_actors.usecases.reads import OperationView
from greenroom_actors.usecases.workspaces import WorkspaceView
from greenroom_storage.records.sessions import Action, QueuedInput, Turn

from .wire import common, public, shell_actions, webshell

Fields = dict[str, Any]

raw: Any = msgspec.Raw  # stored JSON, in place of the value that it encodes

AGENT_REVISION = "1"
WORKSPACE_CAPABILITIES = {
    "workspace_binding": True,
    "workspace_context": False,
    "approval_mode_selection": True,
}


def page_fields(next_cursor: str | None) -> Fields:
    return {"has_more": next_cursor is not None, "next_cursor": next_cursor}


def agent_fields(agent: Agent) -> Fields:
    traits = {"asks_approval": agent.asks, "retracts": agent.retracts or agent.resumable}
    return {"kind": agent.kind, "approval_mode": agent.approval_mode} | traits


def _workspace(view: WorkspaceView) -> Fields:
    return {
        "display_name": view.workspace.display_name,
        "state": "active",
        "role": view.role,
        "can_create_session": view.can_create_session,
        "default_cwd_relative": ".",
        "can_select_directory": True,
    }


def public_workspace(view: WorkspaceView) -> public.Workspace:
    return public.Workspace(id=view.workspace.id, **_workspace(view))


def shell_workspace(view: WorkspaceView) -> webshell.ShellWorkspace:
    return webshell.ShellWorkspace(workspace_id=view.workspace.id, **_workspace(view))


def public_turn(turn: Turn) -> public.Turn:
    return public.Turn(
        turn.id,
        turn.session_id,
        input_item_id(turn.id),
        turn.status,
        turn.created_at // 1000,
        public.Usage(**tokens_of(turn), duration_ms=duration_of(turn)),
        turn.completed_at and turn.completed_at // 1000,
        turn.error_code,
        turn.action_id,
    )


def _shell_turn(turn: Turn) -> webshell.ShellTurn:
    return webshell.ShellTurn(
        turn.id,
        turn.session_id,
        turn.status,
        turn.created_at,
        webshell.ShellUsage(**tokens_of(turn), duration_ms=duration_of(turn)),
        turn.completed_at,
        turn.error_code,
        turn.action_id,
    )


def _session(
    view: SessionView, environment: type, binding: type, usage: type, queue: type, fork_point: type
) -> Fields:
    session, turn = view.session, view.turn
    return {
        "agent_id": session.agent_id,
        "status": "failed" if view.failed else session.shown_status,
        "title": session.title,
        "approval_mode": session.approval_mode,
        "plan_mode": False,
        "plan_mode_supported": False,
        "environment": turn and turn.environment and environment(turn.environment, turn.environment_error),
        "workspace": session.workspace_id and binding(session.workspace_id, session.cwd_relative, 1, "ready"),
        "usage": usage(**tokens_of(session), duration_ms=session.duration_ms),
        "queue": queue(session.queue_length, session.queue_paused) if session.queue_length else None,
        "forked_from": session.forked_session_id
        and fork_point(session.forked_session_id, session.forked_turn_id),
        "parent_session_id": session.parent_id,
    }


def _capabilities(view: SessionView) -> Fields:
    return {
        "tasks": False,
        "artifacts": True,
        "actions": True,
        "session_close": view.manages,
        "session_archive": view.manages,
        "session_unarchive": view.manages,
        "session_delete": view.manages,
        "workspace_turns": view.can_submit,
        "rename": view.can_rename,
        "cancel": view.operates,
        "answer_actions": view.can_answer,
        "fork": view.can_fork,
    }


def public_session(view: SessionView) -> public.Session:
    session, head, readable = view.session, view.head, view.session.status != "deleted"
    latest = public_turn(view.turn) if view.turn else None
    return public.Session(
        id=session.id,
        agent_revision=AGENT_REVISION,
        created_at=session.created_at // 1000,
        updated_at=session.updated_at // 1000,
        metadata={"title": session.title} if session.title else {},
        last_event_id=head.last_sequence,
        replay_floor_sequence=head.replay_floor,
        snapshot_through_sequence=head.covered_sequence,
        capabilities=public.Capabilities(
            items=readable,
            snapshots=readable,
            resync=readable,
            session_lifecycle=view.manages,
            **_capabilities(view),
        ),
        active_turn=latest if view.turn and not view.turn.finished else None,
        latest_turn=latest,
        **_session(
            view, public.Environment, public.Binding, public.Usage, public.QueueState, public.ForkPoint
        ),
    )


def shell_session(view: SessionView) -> webshell.ShellSession:
    return webshell.ShellSession(
        session_id=view.session.id,
        created_at=view.session.created_at,
        updated_at=view.session.updated_at,
        last_sequence=view.head.last_sequence,
        capabilities=webshell.ShellCapabilities(**_capabilities(view)),
        active_turn=_shell_turn(view.turn) if view.turn else None,
        **_session(
            view,
            webshell.ShellEnvironment,
            webshell.ShellBinding,
            webshell.ShellUsage,
            webshell.ShellQueueState,
            webshell.ShellForkPoint,
        ),
    )


def _progress(view: OperationView, replayed: bool) -> Fields:
    running = view.status == "running"
    concerns_agent = view.operation.type != "archive"
    return {
        "session_id": view.operation.session_id,
        "replayed": replayed,
        "admission_stage": "harness_confirmed" if concerns_agent and not running else "java_durable",
        "delivery_state": "leased" if running else "confirmed",
    }


def admission_fields(view: OperationView, replayed: bool) -> Fields:
    operation = view.operation
    return {
        "turn_id": operation.turn_id,
        "status": "accepted",
        "operation_id": operation.id,
        "queued": operation.may_wait and view.status == "running",
        **_progress(view, replayed),
    }


def queued_input_fields(entry: QueuedInput, ms_per_unit: int) -> Fields:
    return {
        "turn_id": entry.turn_id,
        "actor": entry.actor,
        "input": [common.InputBlock("input_text", text) for text in decode_texts(entry.texts)],
        "created_at": entry.created_at // ms_per_unit,
    }


def _receipt_id(id: str) -> str:
    return f"rcpt_{id[-32:]}"


def _operation(view: OperationView, replayed: bool, resolution: type) -> Fields:
    operation, receipt_id = view.operation, _receipt_id(view.operation.id)
    action_id = operation.action_id
    return {
        "type": operation.type,
        "status": view.status,
        "receipt_id": None if view.status == "running" else receipt_id,
        "failure_code": view.failure_code,
        "action_resolution": action_id
        and resolution(action_id, "decided", receipt_id, _receipt_id(action_id)),
        **_progress(view, replayed),
    }


def public_operation(view: OperationView, replayed: bool = False) -> public.Operation:
    return public.Operation(id=view.operation.id, **_operation(view, replayed, public.ActionResolution))


def shell_operation(view: OperationView, replayed: bool = False) -> webshell.ShellOperation:
    fields = _operation(view, replayed, webshell.ShellActionResolution)
    return webshell.ShellOperation(operation_id=view.operation.id, **fields)


def _action(action: Action, preview: type) -> Fields:
    return {
        "session_id": action.session_id,
        "turn_id": action.turn_id,
        "kind": action.kind,
        "source": common.ActionSource(action.call_id),
        "state": action.state,
        "input_revision": INPUT_REVISION,
        "policy_revision": POLICY_REVISION,
        "created_at": action.created_at,
        "expires_at": action.expires_at,
        "function_call_id": action.call_id,
        "tool_name": action.tool_name,
        "tool_kind": action.tool_kind,
        "title": action.title,
        "options": msgspec.Raw(action.options),
        "input_preview": preview(
            action.preview, len(action.preview.encode()) < action.input_size, action.input_size
        ),
        "decision_receipt_id": _receipt_id(action.id) if action.state == "decided" else None,
        "option_id": action.option_id,
        "decided_by": action.decided_by,
        "decided_at": action.decided_at,
    }


def public_action(action: Action) -> public.Action:
    return public.Action(id=action.id, **_action(action, public.InputPreview))


def shell_action(action: Action) -> shell_actions.ShellAction:
    return shell_actions.ShellAction(action_id=action.id, **_action(action, shell_actions.ShellInputPreview))


def public_item(whole: WholeItem) -> public.Item:
    # Parts are stored as this surface spells them. By position, since a page has a hundred of these.
    item = whole.item
    return public.Item(
        item.id,
        item.session_id,
        item.turn_id,
        item.type,
        item.role,
        item.revision,
        item.status,
        raw(whole.body),
        raw(item.attributes),
        item.first_sequence,
        item.last_sequence,
        item.created_at // 1000,
        item.updated_at // 1000,
    )


def shell_item(whole: WholeItem) -> webshell.ShellItem:
    item = whole.item
    return webshell.ShellItem(
        item.id,
        item.session_id,
        item.turn_id,
        item.type,
        item.role,
        item.status,
        [webshell.ShellPart(*msgspec.structs.astuple(part)) for part in whole.parts],
        raw(item.attributes),
        item.first_sequence,
        item.last_sequence,
        item.created_at,
        item.updated_at,
    )
