"""An ended publication as users see it: a tool result, a preview and an artifact for each stream."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import outputs
from greenroom_storage.records.outputs import STREAMS, Artifact, Publication, ToolResult
from greenroom_storage.values import digest_of, now_ms

from . import segments
from .documents import Outcome, PublicationBinding
from .fencing import decode_binding
from .publications import Publications

if TYPE_CHECKING:
    from ..sessions.log import Log

EVENT = "item.tool_result.updated"
PREVIEW_BYTES = 8192
PREVIEW_LINES = 200

_CONTROLS = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_ITEM_STATUSES = {"success": "completed", "error": "failed", "cancelled": "cancelled"}


class Delivery(msgspec.Struct, frozen=True):
    binding: PublicationBinding
    item_id: str
    outcome: Outcome
    preview: dict[str, Any] | None


async def prepare(publications: Publications, publication: Publication, outcome: Outcome) -> Delivery:
    preview = None
    if stream := next((stream for stream in STREAMS if outcome.contents[stream].byte_length), None):
        size = outcome.contents[stream].byte_length
        stored = await publications.segments(
            publication, stream, 0, outcome.contents[stream].segment_count - 1
        )
        pieces = (
            segments.read(publications.blobs, s)[part]
            for s, part in segments.spanning(stored, 0, PREVIEW_BYTES)
        )
        try:
            text, end = _preview(await trio.to_thread.run_sync(b"".join, pieces))
            preview = {
                "text": text,
                "truncated": end < size,
                "stream_id": stream,
                "source_start": 0,
                "source_end": end,
            }
        except Unavailable:
            pass  # the result is still worth showing, and a download names the damage
    return Delivery(decode_binding(publication.binding), publication.item_id, outcome, preview)


def _preview(data: bytes) -> tuple[str, int]:
    """Printable text, and how many of the bytes it stands for."""
    data = b"\n".join(data.split(b"\n")[:PREVIEW_LINES])
    while True:
        text = _CONTROLS.sub("", data.decode(errors="replace"))
        # Escapes and replacement characters are longer than their source.
        if (size := len(msgspec.json.encode(text)) - 2) <= PREVIEW_BYTES:
            return text, len(data)
        data = data[: len(data) * PREVIEW_BYTES // size]


def describe(artifact: Artifact) -> dict[str, Any]:
    return {
        "object": "agent.artifact",
        "id": artifact.id,
        "session_id": artifact.session_id,
        "result_id": artifact.result_id,
        "revision": artifact.digest,
        "sha256": artifact.digest,
        "stream_role": artifact.stream,
        "byte_length": artifact.size,
        "media_type": "application/octet-stream",
        "availability": "available",
        "partial": artifact.partial,
        "created_at": artifact.created_at,
    }


def deliver(log: "Log", delivery: Delivery) -> None:
    """Queue the event, the rows and the publication's mark as one unit, so that it happens once."""
    binding, ended, capture = delivery.binding, delivery.outcome.result, delivery.outcome.result.capture
    session_id, publication_id = binding.session_key.session_id, binding.publication_id
    complete = capture.capture_status == "complete"
    result_id = f"result_{digest_of(f'{session_id}:{publication_id}'.encode())}"
    artifacts = [
        Artifact(
            session_id=session_id,
            id=f"artifact_{digest_of(f'{result_id}:{stream}'.encode())}",
            sequence=log.last_sequence + 1,
            publication_id=publication_id,
            result_id=result_id,
            stream=stream,
            segment_count=delivery.outcome.contents[stream].segment_count,
            size=delivery.outcome.contents[stream].byte_length,
            digest=delivery.outcome.contents[stream].digest,
            partial=not complete or capture.upstream_truncated,
            created_at=now_ms(),
        )
        for stream in STREAMS
    ]
    optional = {
        "exit_code": ended.exit_code,
        "reason_code": capture.capture_reason,
        "preview": delivery.preview,
    }
    result = {
        "id": result_id,
        "session_id": session_id,
        "turn_id": binding.turn_id,
        "item_id": delivery.item_id,
        "projection_revision": 1,
        "execution_status": ended.execution_status,
        "capture_status": capture.capture_status,
        "capture_scope": "process_pipes",
        "delivery_status": "committed" if complete else "blocked",
        "upstream_truncated": capture.upstream_truncated,
        "artifacts": [describe(artifact) for artifact in artifacts],
    } | {name: value for name, value in optional.items() if value is not None}
    data = {"itemId": delivery.item_id, "toolCallId": binding.model_call_id, "name": binding.tool_name}
    log.emit(
        EVENT, binding.turn_id, data | {"status": _ITEM_STATUSES[ended.execution_status], "result": result}
    )
    log.save(*artifacts, ToolResult(session_id, delivery.item_id, msgspec.json.encode(result)))
    log.run_step(partial(outputs.mark_delivered, session_id=session_id, publication_id=publication_id))
