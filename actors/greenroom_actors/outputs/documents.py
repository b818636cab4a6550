"""What is sent to tool publication and read from it."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from greenroom_storage.records.outputs import StreamId

from ..journal.documents import Counter, Digest, Document, Id, Ref, SessionKey, Token

MAX_SEGMENT = 16 * 2**20
MAX_ORDINAL = 65_535

Protocol = Literal["managed-tool-publication/1"]
PROTOCOL: Protocol = "managed-tool-publication/1"
Ordinal = Annotated[int, Meta(ge=0, le=MAX_ORDINAL)]
ExecutionStatus = Literal["success", "error", "cancelled"]
CaptureReason = Literal["quota_exhausted", "size_limit", "producer_lost", "storage_failed", "cancelled"]


class PublicationBinding(Document, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Ties a publication to one journaled intent, by one writer, under one activation."""

    publication: Protocol
    publication_id: Token
    session_key: SessionKey
    turn_id: Id
    execution_call_id: Id
    model_call_id: Id  # with the Turn, it names the tool Item
    tool_name: Id
    args_ref: Ref
    writer_id: Id
    writer_generation: Counter
    activation_id: Id
    activation_epoch: Counter
    intent_sequence: Counter


class PublicationGrant(Document, frozen=True):
    publication: Protocol
    publication_id: str
    binding_digest: str
    state: Literal["OPEN", "FENCED"]
    expires_at: int
    capture_bytes: int


class SegmentReceipt(Document, frozen=True):
    stream_id: StreamId
    ordinal: int
    byte_length: int
    digest: str


class Extent(Document, frozen=True):
    """A stream's first segments, with no gap."""

    segment_count: Annotated[int, Meta(ge=0, le=MAX_ORDINAL + 1)]
    byte_length: Counter
    digest: Digest


class Prefix(Extent, frozen=True):
    sealed: bool


class CaptureReport(Document, frozen=True):
    capture_status: Literal["complete", "partial"]
    capture_reason: CaptureReason | None = None
    upstream_truncated: bool = False


class ExecutionResult(Document, frozen=True):
    execution_status: ExecutionStatus
    capture: CaptureReport
    exit_code: Annotated[int, Meta(ge=-(2**31), lt=2**32)] | None = None


class Outcome(Document, frozen=True):
    """The terminal document: how the tool ended, and what the server verified of its streams."""

    result: ExecutionResult
    contents: dict[StreamId, Extent]


class Finished(Document, frozen=True):
    producer_phase: Literal["FINISHED"]
    terminal: Ref


class FinishedPublication(Document, frozen=True):
    publication_id: str
    binding: PublicationBinding
    result: ExecutionResult
    terminal: Ref


class ProducerStatus(Document, frozen=True):
    state: Literal["PENDING", "SUCCEEDED"]
    receipt: Any = None


class ResultReceipt(Document, frozen=True):
    decision: Literal["committed", "blocked"]
    journal_revision: int
    tool_outcome_ref: Ref
