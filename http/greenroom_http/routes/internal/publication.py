"""Tool publication."""

from greenroom_actors.journal.documents import Commit, Token
from greenroom_actors.outputs import documents
from greenroom_actors.outputs.fencing import CODE
from greenroom_storage.errors import Invalid, NotFound
from greenroom_storage.records.outputs import StreamId

from ...call import Call
from ...routing import Router
from ...wire import internal as wire
from .callers import (
    AS_OPERATION,
    AS_PRODUCER,
    AS_WRITER,
    MAX_COMMIT_BODY,
    operation_id,
    producer,
    publication_token,
    writer,
)
from .journal import named_writer

SEGMENT_DIGEST = "X-Qwen-Tool-Segment-Digest"
P = "/publications/{publicationId}"

route = Router("publication", "/internal/managed-tool-publications/v1/sessions/{sessionId}")


@route("POST", "/grants", "worker", headers=AS_WRITER | AS_PRODUCER)
async def grant(call: Call, session_id: str, body: wire.GrantRequest) -> documents.PublicationGrant:
    """Reserve quota for a journaled intent, renew that grant, or fence it."""
    publications = call.core.context.publications
    owner = writer(
        call, session_id, body.session_key.workspace_id, body.owner.writer_id, body.owner.writer_generation
    )
    if body.session_key != owner.key:
        raise NotFound(f"{CODE}scope", "sessionKey names another tenant or Session than the request does.")
    if body.operation == "reserve" and body.binding and body.capture_bytes:
        return await publications.reserve(owner, body.binding, publication_token(call), body.capture_bytes)
    if body.operation == "renew" and body.publication_id:
        return await publications.renew(owner, body.publication_id, publication_token(call))
    if body.operation == "fence" and body.publication_id:
        return await publications.fence(owner, body.publication_id)
    raise Invalid(
        "invalid_request", "reserve needs binding and captureBytes; renew and fence need publicationId."
    )


@route("POST", f"{P}/dispatch:verify", "worker", headers=AS_PRODUCER)
async def verify_dispatch(
    call: Call, session_id: str, publication_id: Token, body: wire.Dispatch, workspaceId: str | None = None
) -> wire.Dispatch:
    """Check, just before running it, that this call with these arguments may run."""
    caller = producer(call, session_id, workspaceId, publication_id)
    await call.core.context.publications.verify_dispatch(caller, body.execution_call_id, body.args_digest)
    return body


@route(
    "POST",
    f"{P}/segments/{{streamId}}/{{ordinal}}",
    "worker",
    headers=AS_OPERATION | {SEGMENT_DIGEST: "The body's SHA-256, to have it checked."},
    max_body=documents.MAX_SEGMENT,
)
async def publish(
    call: Call,
    session_id: str,
    publication_id: Token,
    stream_id: StreamId,
    ordinal: documents.Ordinal,
    body: bytes,
    workspaceId: str | None = None,
) -> documents.SegmentReceipt:
    """Store one segment of a stream. It is on disk before the answer."""
    caller, claimed = (
        producer(call, session_id, workspaceId, publication_id),
        call.request.headers.get(SEGMENT_DIGEST),
    )
    return await call.core.context.publications.publish(
        caller, operation_id(call), stream_id, ordinal, body, claimed
    )


@route("POST", f"{P}/streams/{{streamId}}/prefix", "worker", headers=AS_PRODUCER)
async def prefix(
    call: Call, session_id: str, publication_id: Token, stream_id: StreamId, workspaceId: str | None = None
) -> documents.Prefix:
    """Get how much of a stream is stored without a gap."""
    return await call.core.context.publications.prefix(
        producer(call, session_id, workspaceId, publication_id), stream_id
    )


@route("POST", f"{P}/streams/{{streamId}}/seal", "worker", headers=AS_OPERATION)
async def seal(
    call: Call,
    session_id: str,
    publication_id: Token,
    stream_id: StreamId,
    body: documents.Extent,
    workspaceId: str | None = None,
) -> documents.Extent:
    """End a stream, if its stored bytes rehash to what you say."""
    caller = producer(call, session_id, workspaceId, publication_id)
    return await call.core.context.publications.seal(caller, operation_id(call), stream_id, body)


@route("POST", f"{P}/finish", "worker", headers=AS_OPERATION)
async def finish(
    call: Call,
    session_id: str,
    publication_id: Token,
    body: documents.ExecutionResult,
    workspaceId: str | None = None,
) -> documents.Finished:
    """Say how the tool ended. Both streams are rehashed."""
    caller = producer(call, session_id, workspaceId, publication_id)
    return await call.core.context.publications.finish(caller, operation_id(call), body)


@route("GET", f"{P}/operations/{{operationId}}", "worker", headers=AS_PRODUCER)
async def operation_status(
    call: Call, session_id: str, publication_id: Token, operation_id: Token, workspaceId: str | None = None
) -> documents.ProducerStatus:
    """Learn what became of a call whose answer was lost."""
    return await call.core.context.publications.status(
        producer(call, session_id, workspaceId, publication_id), operation_id
    )


@route("GET", f"{P}/finished", "worker", headers=AS_WRITER)
async def finished(
    call: Call, session_id: str, publication_id: Token, workspaceId: str | None = None
) -> documents.FinishedPublication:
    """Get a finished publication's result, to journal its receipt."""
    return await call.core.context.publications.finished(
        writer(call, session_id, workspaceId), publication_id
    )


@route("POST", f"{P}/receipts/commit", "worker", headers=AS_WRITER, max_body=MAX_COMMIT_BODY)
async def commit_receipt(
    call: Call, session_id: str, publication_id: Token, body: Commit
) -> documents.ResultReceipt:
    """Journal the `tool.receipt`. The result then appears in the Session, once."""
    return await call.core.context.publications.commit_receipt(
        named_writer(call, session_id, body), publication_id, body
    )
