"""A Session and what happens in it."""

from typing import Literal

import msgspec

from . import Record
from .access import Role
from .heads import Head

SessionStatus = Literal["active", "closed", "archived", "deleted"]
TurnStatus = Literal["running", "cancelling", "completed", "failed", "cancelled"]
ActionState = Literal["requested", "decided", "expired", "cancelled"]
ActionKind = Literal["permission", "question"]
ApprovalMode = Literal["default", "auto-edit", "yolo"]
EnvironmentState = Literal["starting", "ready", "failed"]
OperationType = Literal[
    "create_session",
    "submit_input",
    "cancel",
    "action_response",
    "rename",
    "close",
    "archive",
    "unarchive",
    "delete",
    "fork",
    "withdraw_input",
    "resume_queue",
]


class Session(Record, frozen=True):
    id: str
    tenant: str
    creator: str
    audience: str  # who may list it: see `audience_of`
    agent_id: str
    approval_mode: ApprovalMode
    created_at: int
    updated_at: int
    status: SessionStatus = "active"
    shown_status: Literal["active", "closed", "archived"] = "active"  # replays after deletion show it
    title: str | None = None
    folded_title: str = ""  # case-folded here, because the databases fold differently
    workspace_id: str | None = None
    pinned_root: str | None = None  # set when the Workspace is "wherever the server was started"
    cwd_relative: str = "."
    latest_turn_id: str | None = None
    agent_state: str | None = None  # the agent's own handle for resuming
    deleted_at: int | None = None
    forked_session_id: str | None = None  # where its history came from, which may be gone
    forked_turn_id: str | None = None
    parent_id: str | None = None  # the Session whose Turn spawned it, which may be gone
    launch: str | None = None  # JSON: what that Turn froze for it
    queue_length: int = 0
    queue_size: int = 0  # of all its input, as on a page
    queue_paused: bool = False
    duration_ms: int = 0  # this and the tokens add up its own Turns, not those of a Session it forked
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0


def audience_of(workspace_id: str | None, creator: str) -> str:
    """One indexable value for "everyone granted this Workspace" or "this actor alone"."""
    return f"actor:{creator}" if workspace_id is None else f"workspace:{workspace_id}"


class Turn(Record, frozen=True):
    session_id: str
    id: str
    actor: str
    status: TurnStatus
    accepted_sequence: int
    created_at: int
    completed_at: int | None = None
    error_code: str | None = None
    environment: EnvironmentState | None = None
    environment_error: str | None = None
    action_id: str | None = None  # the one Action that waits for an answer
    resumes_left: int = 0  # how many more crashes it may outlive
    checkpoint_id: str | None = None  # the resource that it would resume from
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def finished(self) -> bool:
        return self.completed_at is not None


class QueuedInput(Record, frozen=True):
    """Input that waits to become the Turn `turn_id`."""

    session_id: str
    turn_id: str
    sequence: int  # of the event that announced it
    actor: str
    key_id: str | None  # the key behind the sender's credential
    created_at: int
    size: int
    texts: bytes  # JSON


class Action(Record, frozen=True):
    session_id: str
    id: str
    turn_id: str
    kind: ActionKind
    state: ActionState
    call_id: str
    tool_name: str
    tool_kind: str
    title: str
    options: bytes  # JSON: [{id, label}]
    preview: str
    input_size: int
    resource_id: str  # the whole input
    created_at: int
    expires_at: int
    option_id: str | None = None
    decided_by: str | None = None
    decided_at: int | None = None


class Operation(Record, frozen=True):
    """An admitted command. Its key and digest are what makes a retry a replay."""

    id: str
    tenant: str
    actor: str
    type: OperationType
    idempotency_key: str
    digest: str
    session_id: str
    created_at: int
    turn_id: str | None = None
    action_id: str | None = None
    may_wait: bool = False  # its input was sent with `queue`


class Summary(msgspec.Struct, frozen=True):
    """All that a Session's views show."""

    session: Session
    head: Head
    turn: Turn | None  # the latest by admission, in any status
    granted: Role | None  # to the actor who asked, on the Session's Workspace
    creator_granted: Role | None
