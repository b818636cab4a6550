"""The private journal."""

from quart import Response

from greenroom_actors.journal import documents
from greenroom_actors.journal.documents import Counter, Token
from greenroom_actors.journal.writers import Writer

from ...call import Call
from ...routing import Router
from ...wire import internal as wire
from ...wire.common import Limit
from .callers import AS_WRITER, MAX_COMMIT_BODY, writer

route = Router("journal", "/internal/managed-session-store/v1/sessions/{sessionId}")


def named_writer(call: Call, session_id: str, body: wire.AsWriter | documents.Commit) -> Writer:
    return writer(call, session_id, body.workspace_id, body.writer_id, body.writer_generation)


@route("POST", "/writers:acquire", "worker", headers=AS_WRITER)
async def acquire(call: Call, session_id: str, body: wire.AcquireWriter) -> documents.Lease:
    """Become the journal's writer, in a new generation, or extend your own live lease."""
    return await call.core.journal.acquire(
        writer(call, session_id, body.workspace_id, body.writer_id), body.lease_millis
    )


@route("POST", "/writers:renew", "worker", headers=AS_WRITER)
async def renew(call: Call, session_id: str, body: wire.RenewWriter) -> documents.Lease:
    """Extend a live lease. It never gets shorter."""
    return await call.core.journal.renew(named_writer(call, session_id, body), body.lease_millis)


@route("POST", "/writers:seal", "worker", headers=AS_WRITER)
async def seal(call: Call, session_id: str, body: wire.AsWriter) -> documents.WriterSealed:
    """Give the journal up, so that the next writer need not wait."""
    return await call.core.journal.seal(named_writer(call, session_id, body))


@route("POST", "/recovery:block", "worker", headers=AS_WRITER)
async def block_recovery(call: Call, session_id: str, body: wire.BlockRecovery) -> documents.RecoveryBlocked:
    """Say that the Session cannot go on safely. Its journal takes no more, and outlives deletion."""
    return await call.core.journal.block_recovery(
        named_writer(call, session_id, body), body.recovery_status, body.recovery_detail_code
    )


@route("POST", "/transactions:commit", "worker", headers=AS_WRITER, max_body=MAX_COMMIT_BODY)
async def commit(call: Call, session_id: str, body: documents.Commit) -> documents.CommitReceipt:
    """Append a transaction with its resources. An identical retry gets the first receipt."""
    return await call.core.journal.commit(named_writer(call, session_id, body), body)


@route("GET", "/restore", "worker", headers=AS_WRITER)
async def restore(
    call: Call, session_id: str, workspaceId: str | None = None, includeNativeSnapshot: bool = False
) -> documents.Restored:
    """Get the journal's head and, if asked, the snapshot that covers most of it."""
    return await call.core.journal.restore(writer(call, session_id, workspaceId), includeNativeSnapshot)


@route("GET", "/transactions", "worker", headers=AS_WRITER)
async def transactions(
    call: Call,
    session_id: str,
    workspaceId: str | None = None,
    afterRevision: Counter = 0,
    limit: Limit = 100,
) -> documents.TransactionPage:
    """Page through the transactions, oldest first."""
    return await call.core.journal.transactions(writer(call, session_id, workspaceId), afterRevision, limit)


@route("GET", "/resources/{resourceId}", "worker", headers=AS_WRITER, produces=("application/octet-stream",))
async def resource(call: Call, session_id: str, resource_id: str, workspaceId: str | None = None) -> Response:
    """Get a resource's bytes."""
    found = await call.core.journal.resource(writer(call, session_id, workspaceId), resource_id)
    headers = {"X-Qwen-Resource-Kind": found.kind, "X-Qwen-Resource-Digest": found.digest}
    return Response(found.body, headers=headers, content_type="application/octet-stream")


@route("POST", "/journal-snapshots:publish", "worker", headers=AS_WRITER)
async def publish_snapshot(
    call: Call, session_id: str, body: wire.PublishSnapshot
) -> documents.PublishedSnapshot:
    """Verify the journal up to its head, and name that as a snapshot with its resources pinned."""
    expected = (
        body.expected_journal_revision,
        body.expected_committed_sequence,
        body.expected_last_commit_digest,
    )
    return await call.core.journal.publish_snapshot(
        named_writer(call, session_id, body), body.snapshot_id, expected
    )


@route("GET", "/journal-snapshots/{snapshotId}", "worker", headers=AS_WRITER)
async def snapshot(
    call: Call, session_id: str, snapshot_id: Token, workspaceId: str | None = None
) -> documents.PublishedSnapshot:
    """Get a snapshot's manifest."""
    return await call.core.journal.snapshot(writer(call, session_id, workspaceId), snapshot_id)


@route("GET", "/journal-snapshots/{snapshotId}/pages", "worker", headers=AS_WRITER)
async def snapshot_pages(
    call: Call,
    session_id: str,
    snapshot_id: Token,
    workspaceId: str | None = None,
    afterRevision: Counter = 0,
    limit: Limit = 100,
) -> documents.SnapshotPages:
    """Page through a snapshot: one digest-chained page for each transaction."""
    return await call.core.journal.snapshot_pages(
        writer(call, session_id, workspaceId), snapshot_id, afterRevision, limit
    )
