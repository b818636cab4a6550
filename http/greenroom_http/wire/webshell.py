"""The WebShell API: always POST, camelCase, and times in epoch milliseconds."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from .common import (
    AdmissionStage,
    ApprovalMode,
    ArchiveState,
    DeliveryState,
    EnvironmentState,
    EventCursor,
    Id,
    InputBlock,
    ItemStatus,
    Limit,
    Name,
    OperationStatus,
    OperationType,
    PartType,
    Role,
    SessionStatus,
    TurnStatus,
    Wire,
    WorkspaceId,
)
from .public import RESYNC

PREFIX = "/api/agent/web-shell/v1"

Sequence = Annotated[int, Meta(ge=0, le=2**62)]


class Camel(Wire, rename="camel"):
    pass


class ShellPage(Camel):
    has_more: bool
    next_cursor: str | None


class ShellAgent(Camel):
    agent_id: str
    kind: Literal["python", "acp", "shell", "model"]
    approval_mode: ApprovalMode
    asks_approval: bool
    retracts: bool


class ShellAgentPage(ShellPage):
    data: list[ShellAgent]


class ShellWorkspace(Camel):
    workspace_id: str
    display_name: str
    state: Literal["active"]
    role: Role
    can_create_session: bool
    default_cwd_relative: str
    can_select_directory: bool


class ShellWorkspaceCapabilities(Camel):
    workspace_binding: bool
    workspace_context: bool
    approval_mode_selection: bool


class ShellWorkspacePage(ShellPage):
    data: list[ShellWorkspace]
    default_workspace: ShellWorkspace | None
    capabilities: ShellWorkspaceCapabilities


class ShellUsage(Camel):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    duration_ms: int


class ShellTurn(Camel):
    turn_id: str
    session_id: str
    status: TurnStatus
    submitted_at: int
    usage: ShellUsage
    completed_at: int | None = None
    error_code: str | None = None
    pending_action_id: str | None = None


class ShellEnvironment(Camel):
    state: EnvironmentState
    error_code: str | None = None


class ShellBinding(Camel):
    workspace_id: str
    cwd_relative: str
    context_revision: int
    state: Literal["ready"]


class ShellCapabilities(Camel):
    tasks: bool
    artifacts: bool
    actions: bool
    session_close: bool
    session_archive: bool
    session_unarchive: bool
    session_delete: bool
    workspace_turns: bool
    rename: bool
    cancel: bool
    answer_actions: bool
    fork: bool


class ShellQueueState(Camel):
    length: int
    paused: bool


class ShellForkPoint(Camel):
    session_id: str
    turn_id: str


class ShellSession(Camel):
    session_id: str
    agent_id: str
    status: SessionStatus
    created_at: int
    updated_at: int
    last_sequence: int
    capabilities: ShellCapabilities
    approval_mode: ApprovalMode
    plan_mode: bool
    plan_mode_supported: bool
    usage: ShellUsage
    title: str | None = None
    active_turn: ShellTurn | None = None  # the latest, in any status
    environment: ShellEnvironment | None = None
    workspace: ShellBinding | None = None
    queue: ShellQueueState | None = None  # while input waits
    forked_from: ShellForkPoint | None = None
    parent_session_id: str | None = None  # if an agent started it as its child


class ShellSessionPage(ShellPage):
    data: list[ShellSession]


class ShellAdmission(Camel):
    session_id: str
    status: Literal["accepted"]
    replayed: bool
    turn_id: str | None = None
    operation_id: str | None = None
    admission_stage: AdmissionStage | None = None
    delivery_state: DeliveryState | None = None
    queued: bool = False


class ShellQueuedInput(Camel):
    turn_id: str  # that it will have
    actor: str
    input: list[InputBlock]
    created_at: int


class ShellQueue(Camel):
    data: list[ShellQueuedInput]
    paused: bool


class ShellRenamed(Camel):
    session_id: str
    title: str
    replayed: bool


class ShellActionResolution(Camel):
    action_id: str
    outcome: Literal["decided"]
    receipt_id: str
    decision_receipt_id: str


class ShellOperation(Camel):
    operation_id: str
    session_id: str
    type: OperationType
    status: OperationStatus
    admission_stage: AdmissionStage
    delivery_state: DeliveryState
    replayed: bool
    receipt_id: str | None = None
    failure_code: str | None = None
    action_resolution: ShellActionResolution | None = None


class ShellEvent(Camel, kw_only=True):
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


class ShellResync(Camel, tag=RESYNC):
    session_id: str
    replay_floor_sequence: int
    snapshot_through_sequence: int
    action: Literal["reload_snapshot"]


class ShellPart(Camel):
    part_id: str
    type: PartType
    text: str
    first_sequence: int
    last_sequence: int


class ShellItem(Camel):
    item_id: str
    session_id: str
    turn_id: str
    type: Literal["message", "tool_call"]
    role: Literal["user", "assistant"]
    status: ItemStatus
    content: list[ShellPart]
    attributes: dict[str, Any]
    first_sequence: int
    last_sequence: int
    created_at: int
    updated_at: int


class ShellItemPage(ShellPage):
    items: list[ShellItem]
    snapshot_through_sequence: int


class ShellTranscript(Camel):
    items: list[ShellItem]
    events: list[ShellEvent]
    covered_sequence: int
    older_cursor: str | None
    has_more: bool
    last_sequence: int


class ShellRequest(Camel, kw_only=True):
    request_id: str | None = None


class ShellWorkspacesQuery(ShellRequest):
    cursor: str | None = None
    limit: Limit = 50


class ShellWorkspaceRequest(ShellRequest):
    workspace_id: str


class ShellSessionsQuery(ShellRequest):
    cursor: str | None = None
    limit: Limit = 20
    archive_state: ArchiveState = "all"
    title_query: str | None = None


class ShellSelection(Camel, forbid_unknown_fields=True):
    workspace_id: WorkspaceId
    cwd_relative: str = "."


class ShellCreateSession(ShellRequest):
    idempotency_key: str
    agent_id: Name
    input: list[InputBlock] | None = None
    title: str | None = None
    workspace: ShellSelection | UnsetType = UNSET
    approval_mode: ApprovalMode | None = None
    plan_mode: bool | None = None
    model_id: str | None = None


class ShellSessionRequest(ShellRequest):
    session_id: str


class ShellCommand(ShellSessionRequest):
    idempotency_key: str


class ShellRename(ShellCommand):
    title: str


class ShellFork(ShellCommand):
    turn_id: Id | None = None  # by default, the latest that has ended
    agent_id: Name | None = None
    title: str | None = None


class ShellSubmit(ShellCommand):
    input: list[InputBlock]
    queue: bool = False


class ShellWithdraw(ShellCommand):
    turn_id: Id


class ShellCancel(ShellCommand):
    turn_id: Id


class ShellOperationRequest(ShellSessionRequest):
    operation_id: Id


class ShellPageRequest(ShellSessionRequest):
    cursor: str | None = None
    limit: Limit = 100


class ShellTranscriptQuery(ShellPageRequest):
    through_sequence: Sequence | None = None


class ShellLaterQuery(ShellSessionRequest):
    after_sequence: Sequence
    limit: Limit = 100


class ShellEventsQuery(ShellSessionRequest):
    after_sequence: EventCursor = 0
    limit: int = 100
    below_floor: bool = False


class ShellEventPage(ShellPage):
    data: list[ShellEvent]


class ShellStreamRequest(ShellSessionRequest):
    after_sequence: EventCursor = 0
    store_id: str | None = None
    runs: bool = False
