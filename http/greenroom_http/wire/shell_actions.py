"""Actions, as the WebShell API spells them."""

from typing import Annotated

from msgspec import Meta

from .common import ActionKind, ActionSource, ActionState, Id, Limit, Option
from .webshell import Camel, ShellCommand, ShellPage, ShellSessionRequest


class ShellInputPreview(Camel):
    text: str
    truncated: bool
    byte_length: int


class ShellAction(Camel):
    action_id: str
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
    input_preview: ShellInputPreview
    decision_receipt_id: str | None = None
    option_id: str | None = None
    decided_by: str | None = None
    decided_at: int | None = None


class ShellDecision(Camel):
    turn_id: str
    function_call_id: str
    option: Option
    decided_by: str


class ShellDecisions(Camel):
    data: list[ShellDecision]


class ShellActionPage(ShellPage):
    data: list[ShellAction]


class ShellDecisionsQuery(ShellSessionRequest):
    turn_ids: Annotated[list[Id], Meta(max_length=100)]


class ShellActionsQuery(ShellSessionRequest):
    cursor: str | None = None
    limit: Limit = 20


class ShellActionRequest(ShellSessionRequest):
    action_id: str


class ShellActionResponse(Camel, forbid_unknown_fields=True):
    kind: ActionKind
    input_revision: int
    policy_revision: str
    option_id: str


class ShellRespond(ShellCommand, forbid_unknown_fields=True):
    action_id: str
    response: ShellActionResponse
