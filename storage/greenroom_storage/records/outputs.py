"""Tool output: from the grant that lets a producer write it to the artifact that a user downloads."""

from typing import Literal, cast

from . import Record

StreamId = Literal["stdout", "stderr"]
STREAMS: tuple[StreamId, ...] = ("stdout", "stderr")


class Publication(Record, frozen=True):
    """open ──> finished ──> referenced (by its receipt), or open ──> fenced. Delivered once, from any end."""

    session_id: str
    id: str
    tenant: str
    execution_call_id: str
    item_id: str
    writer_generation: int
    activation_epoch: int
    token_digest: str
    binding: bytes  # JSON
    expires_at: int
    capture_bytes: int
    used_bytes: int = 0
    state: Literal["open", "fenced", "finished", "referenced"] = "open"
    seals: bytes = b"{}"  # JSON, by stream
    outcome: bytes | None = None  # JSON, once finished
    delivered: bool = False


class Segment(Record, frozen=True):
    session_id: str
    publication_id: str
    stream: StreamId
    ordinal: int
    size: int
    digest: str
    checksum: int  # CRC-32: cheap enough to verify on every download

    @property
    def blob_key(self) -> tuple[str, str]:
        return self.session_id, f"{self.publication_id}.{self.stream}.{self.ordinal}.{self.digest[:32]}"


def slot_of(blob_name: str) -> tuple[str, StreamId, int]:
    """The publication, stream and ordinal in a `Segment.blob_key`."""
    publication_id, stream, ordinal, _ = blob_name.rsplit(".", 3)
    return publication_id, cast(StreamId, stream), int(ordinal)


class ProducerOperation(Record, frozen=True):
    """A producer's call that succeeded, so that a retry gets the same receipt."""

    session_id: str
    publication_id: str
    id: str
    digest: str
    receipt: bytes


class Usage(Record, frozen=True):
    """What is charged to a Session or, with an empty `session_id`, to its whole tenant."""

    tenant: str
    session_id: str
    size: int = 0
    captures: int = 0


class ToolResult(Record, frozen=True):
    session_id: str
    item_id: str
    body: bytes  # JSON, as in the event


class Artifact(Record, frozen=True):
    session_id: str
    id: str
    sequence: int  # of the event that announced it
    publication_id: str
    result_id: str
    stream: StreamId
    segment_count: int
    size: int
    digest: str
    partial: bool
    created_at: int
