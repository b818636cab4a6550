"""Tool results and artifacts. Both surfaces spell them alike, with times in epoch milliseconds."""

from typing import Literal

from .common import Limit, Wire
from .public import Object, Page
from .webshell import ShellPage, ShellSessionRequest


class Artifact(Object, tag="agent.artifact"):
    id: str
    session_id: str
    result_id: str
    revision: str  # equal to `sha256`
    sha256: str
    stream_role: Literal["stdout", "stderr"]
    byte_length: int
    media_type: str
    availability: Literal["available"]
    partial: bool  # the tool wrote more than this
    created_at: int


class Preview(Wire):
    text: str
    truncated: bool
    stream_id: Literal["stdout", "stderr"]
    source_start: int
    source_end: int


class ToolResult(Wire):
    id: str
    session_id: str
    turn_id: str
    item_id: str
    projection_revision: int
    execution_status: Literal["success", "error", "cancelled"]
    capture_status: Literal["complete", "partial"]
    capture_scope: Literal["process_pipes"]
    delivery_status: Literal["committed", "blocked"]
    upstream_truncated: bool  # the agent had cut the output before we got it
    artifacts: list[Artifact]
    exit_code: int | None = None
    reason_code: str | None = None
    preview: Preview | None = None


class ContentAccess(Wire):
    can_read_content: bool


class ToolResultView(Wire):
    result: ToolResult
    access: ContentAccess


class ArtifactView(Wire):
    artifact: Artifact
    access: ContentAccess


class ArtifactPage(Page, tag="list"):
    data: list[ArtifactView]


class ShellArtifactPage(ShellPage):
    data: list[ArtifactView]


class ShellToolResultRequest(ShellSessionRequest):
    item_id: str


class ShellArtifactsQuery(ShellSessionRequest):
    cursor: str | None = None
    limit: Limit = 20


class ShellArtifactRequest(ShellSessionRequest):
    artifact_id: str
