"""The public API: snake_case. Sessions, Turns, Events and Items have their times in epoch seconds."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType, field

from .common import (
    ActionKind,
    ActionSource,
    ActionState,
    AdmissionStage,
    ApprovalMode,
    DeliveryState,
    EnvironmentState,
    Id,
    InputBlock,
    ItemStatus,
    Name,
    OperationStatus,
    OperationType,
    Option,
    PartType,
    Role,
    SessionStatus,
    TurnStatus,
    Wire,
    WorkspaceId,
    described,
)

SUBMIT = "agent.session.input.message"
CANCEL = "agent.session.cancel"
RESYNC = "agent.session.resync_required"


class Object(Wire, tag_field="object"):
    pass


class Page(Object, tag="list"):
    has_more: bool
    next_cursor: str | None


class Agent(Object, tag="agent"):
    id: str
    kind: Literal["python", "acp", "shell", "model"]
    approval_mode: ApprovalMode
    asks_approval: bool  # false if it cannot be made to ask before it acts
    retracts: bool  # whether it is known to withdraw text, with `stream.reconciled`


class AgentPage(Page, tag="list"):
    data: list[Agent]


class Workspace(Object, tag="agent.workspace"):
    id: str
    display_name: str
    state: Literal["active"]
    role: Role
    can_create_session: bool
    default_cwd_relative: str
    can_select_directory: bool


class WorkspaceCapabilities(Wire):
    workspace_binding: bool
    workspace_context: bool
    approval_mode_selection: bool


class WorkspacePage(Page, tag="list"):
    data: list[Workspace]
    default_workspace: Workspace | None
    capabilities: WorkspaceCapabilities


class Usage(Wire):
    """Cached tokens are among the input tokens, and reasoning tokens among the output tokens."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    duration_ms: int


class Turn(Object, tag="agent.turn"):
    id: str
    session_id: str
    input_item_id: str
    status: TurnStatus
    created_at: int
    usage: Usage
    completed_at: int | None = None
    error_code: str | None = None
    pending_action_id: str | None = None


class TurnPage(Page, tag="list"):
    data: list[Turn]


class Environment(Wire):
    state: EnvironmentState
    error_code: str | None = None


class Binding(Wire):
    workspace_id: str
    cwd_relative: str
    context_revision: int
    state: Literal["ready"]


class Capabilities(Wire):
    items: bool
    snapshots: bool
    resync: bool
    tasks: bool
    artifacts: bool
    actions: bool
    session_lifecycle: bool
    session_close: bool
    session_archive: bool
    session_unarchive: bool
    session_delete: bool
    workspace_turns: bool
    rename: bool
    cancel: bool
    answer_actions: bool
    fork: bool


class QueueState(Wire):
    length: int
    paused: bool


class ForkPoint(Wire):
    session_id: str
    turn_id: str


class Session(Object, tag="agent.session"):
    id: str
    agent_id: str
    agent_revision: str
    status: SessionStatus
    created_at: int
    updated_at: int
    metadata: dict[str, str]
    last_event_id: int
    replay_floor_sequence: int
    snapshot_through_sequence: int
    capabilities: Capabilities
    approval_mode: ApprovalMode
    plan_mode: bool
    plan_mode_supported: bool
    usage: Usage
    title: str | None = None
    active_turn: Turn | None = None
    latest_turn: Turn | None = None
    environment: Environment | None = None
    workspace: Binding | None = None
    queue: QueueState | None = None  # while input waits
    forked_from: ForkPoint | None = None
    parent_session_id: str | None = None  # if an agent started it as its child


class SessionPage(Page, tag="list"):
    data: list[Session]


class Admission(Wire):
    session_id: str
    turn_id: str
    status: Literal["accepted"]
    replayed: bool
    operation_id: str
    admission_stage: AdmissionStage
    delivery_state: DeliveryState
    queued: bool = False


class QueuedInput(Object, tag="agent.queued_input"):
    turn_id: str  # that it will have
    actor: str
    input: list[InputBlock]
    created_at: int


class Queue(Wire):
    data: list[QueuedInput]
    paused: bool


class ActionResolution(Wire):
    action_id: str
    outcome: Literal["decided"]
    receipt_id: str
    decision_receipt_id: str


class Operation(Wire):
    id: str
    session_id: str
    type: OperationType
    status: OperationStatus
    admission_stage: AdmissionStage
    delivery_state: DeliveryState
    replayed: bool
    receipt_id: str | None = None
    failure_code: str | None = None
    action_resolution: ActionResolution | None = None


class Event(Wire, kw_only=True):
    schema_version: int
    projection_version: int
    sequence: int
    event_id: str
    session_id: str
    turn_id: str | None = None
    item_id: str | None = None
    content_part_id: str | None = None
    type: str
    created_at: int
    data: dict[str, Any]
    terminal: bool


class EventPage(Page, tag="list"):
    data: list[Event]


class Resync(Wire, tag=RESYNC):
    session_id: str
    replay_floor_sequence: int
    snapshot_through_sequence: int
    action: Literal["reload_snapshot"]


class Part(Wire):
    part_id: str
    type: PartType
    text: str
    first_sequence: int
    last_sequence: int


class Item(Object, tag="agent.item"):
    id: str
    session_id: str
    turn_id: str
    type: Literal["message", "tool_call"]
    role: Literal["user", "assistant"]
    revision: int
    status: ItemStatus
    content: list[Part]
    attributes: dict[str, Any]
    first_sequence: int
    last_sequence: int
    created_at: int
    updated_at: int


class ItemPage(Page, tag="list"):
    data: list[Item]
    snapshot_through_sequence: int  # the first page's bound


class Transcript(Wire):
    items: list[Item]
    events: list[Event]
    covered_sequence: int  # follow the stream after this
    older_cursor: str | None
    has_more: bool
    last_sequence: int


class InputPreview(Wire):
    text: str
    truncated: bool
    byte_length: int


class Action(Wire):
    """Its times are in epoch milliseconds."""

    id: str
    session_id: str
    turn_id: str
    kind: ActionKind
    source: ActionSource
    state: ActionState
    input_revision: int
    policy_revision: str
    created_at: int
    expires_at: int
    function_call_id: str
    tool_name: str
    tool_kind: str
    title: str
    options: list[Option]
    input_preview: InputPreview
    decision_receipt_id: str | None = None
    option_id: str | None = None
    decided_by: str | None = None
    decided_at: int | None = None


class ActionPage(Wire):
    data: list[Action]
    has_more: bool
    next_cursor: str | None


class Selection(Wire, forbid_unknown_fields=True):
    workspace_id: WorkspaceId
    cwd_relative: str = "."


class CreateSession(Wire):
    agent_id: Name
    agent_revision: Name | None = None
    input: list[InputBlock] | None = None
    title: str | None = None
    metadata: dict[str, Any] | None = None
    stream: bool | None = None
    workspace: Selection | UnsetType = UNSET
    approval_mode: ApprovalMode | None = None
    plan_mode: bool | None = None
    model_id: str | None = None


class ForkSession(Wire):
    turn_id: Id | None = None  # by default, the latest that has ended
    agent_id: Name | None = None
    title: str | None = None


class RenameSession(Wire):
    title: str


class PostEvent(Wire):
    type: Annotated[str, described(enum=[SUBMIT, CANCEL])]
    input: list[InputBlock] = field(default_factory=list)
    turn_id: Id | None = None
    queue: bool = False


class ActionResponse(Wire, forbid_unknown_fields=True):
    kind: ActionKind
    input_revision: int
    policy_revision: str
    option_id: str
