"""Types that both surfaces spell alike."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from greenroom_storage.records.access import Role as Role
from greenroom_storage.records.items import ItemStatus as ItemStatus
from greenroom_storage.records.sessions import ActionKind as ActionKind
from greenroom_storage.records.sessions import ActionState as ActionState
from greenroom_storage.records.sessions import ApprovalMode as ApprovalMode
from greenroom_storage.records.sessions import EnvironmentState as EnvironmentState
from greenroom_storage.records.sessions import OperationType as OperationType
from greenroom_storage.records.sessions import TurnStatus as TurnStatus


def described(**schema: Any) -> Meta:
    """Limits for OpenAPI only: the use case enforces them, under an error code of their own."""
    return Meta(extra_json_schema=schema)


Id = Annotated[str, Meta(max_length=64)]
Name = Annotated[str, Meta(min_length=1, max_length=128)]
WorkspaceId = Annotated[str, Meta(pattern="^[A-Za-z0-9._:-]{1,128}$")]
Limit = Annotated[int, described(minimum=1, maximum=100)]
EventCursor = Annotated[int, described(minimum=0)]
ArchiveState = Annotated[str, described(enum=["all", "unarchived", "archived"])]
SessionStatus = Literal["active", "closed", "archived", "failed"]
OperationStatus = Literal["running", "completed", "failed"]
AdmissionStage = Literal["java_durable", "harness_confirmed"]
DeliveryState = Literal["leased", "confirmed"]
PartType = Literal["input_text", "output_text", "reasoning"]


class Wire(Struct, omit_defaults=True):
    """A field that is left at its default is left out."""


class InputBlock(Wire, forbid_unknown_fields=True):
    type: Literal["input_text", "text"]
    text: Annotated[str, described(minLength=1, maxLength=1_000_000)]


class Option(Wire):
    id: str
    label: str


class ActionSource(Wire, tag_field="kind", tag="tool_call"):
    id: str


class Diff(Wire):
    path: str
    patch: str


class ActionInput(Wire, rename="camel"):
    """All that an Action asks about."""

    tool_name: str
    input: Any
    diffs: list[Diff] | None = None


class Error(Wire):
    code: str
    message: str
    request_id: str
    retryable: bool = False
    # With `cursor_expired`:
    replay_floor_sequence: int | None = None
    snapshot_through_sequence: int | None = None
    # With `message_page_too_large`:
    item_id: str | None = None
    turn_id: str | None = None
    first_sequence: int | None = None
    last_sequence: int | None = None
    covered_sequence: int | None = None
    next_cursor: str | None = None


class ErrorEnvelope(Wire):
    error: Error
