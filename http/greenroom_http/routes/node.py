"""The node itself: health, metrics and its own description."""

import heapq
from importlib.metadata import version
from typing import Any

import trio
from prometheus_client import CONTENT_TYPE_LATEST
from quart import Response

from greenroom_actors.sessions.registry import lease_lost
from greenroom_actors.supervision.supervisor import Supervisor
from greenroom_storage.errors import Unavailable

from ..call import Call
from ..openapi import build_document
from ..routing import Router
from ..wire.access import Cluster, LiveSession, Rebuilding, Status, Task

route = Router("node")
ROUTERS = [route]

PING_TIMEOUT = 2.0
SESSIONS_SHOWN = 20


@route("GET", "/healthz", "open", vital=True)
async def health(call: Call) -> dict[str, str]:
    """Answers while the process is alive."""
    return {"status": "ok"}


@route("GET", "/readyz", "open", vital=True)
async def readiness(call: Call) -> dict[str, str]:
    """Answers 200 while the database answers, the node has its lease, and it is not stopping."""
    if call.app.closing.is_set():
        raise Unavailable("shutting_down", "The server is shutting down.")
    if not call.core.registry.leased:
        raise lease_lost()
    with trio.move_on_after(PING_TIMEOUT):
        await call.core.context.database.ping()
        return {"status": "ready"}
    raise Unavailable("database_slow", f"The database did not answer within {PING_TIMEOUT:.0f} seconds.")


@route("GET", "/openapi.json", "open")
async def openapi(call: Call) -> dict[str, Any]:
    """This document."""
    if call.app.openapi is None:
        call.app.openapi = await trio.to_thread.run_sync(build_document, call.app.routes, call.app.base_url)
    return call.app.openapi


@route("GET", "/metrics", "admin", produces=("text/plain",), vital=True)
async def metrics(call: Call) -> Response:
    """Metrics in Prometheus's text format."""
    call.principal.require_admin_key()
    return Response(call.app.metrics.render(), content_type=CONTENT_TYPE_LATEST)


@route("GET", "/v1/admin/status", "admin", vital=True)
async def status(call: Call) -> Status:
    """What the node is doing: its supervision tree, and the Sessions that are failed, behind or busy."""
    call.principal.require_admin_key()
    core = call.core
    shared = await core.credentials.others_can_sign_in()
    actors = core.registry.statistics()
    shown = heapq.nlargest(
        SESSIONS_SHOWN, actors, lambda a: (a.failed, a.mailbox_depth, a.projection_lag, bool(a.running_turn))
    )
    cluster = None
    if core.cluster:
        membership = core.cluster.membership
        cluster = Cluster(membership.node_id, membership.leased, sorted(membership.peers))
    return Status(
        version=version("greenroom"),
        url=call.app.base_url,
        session_actors=len(actors),
        viewers=core.streams.viewer_count,
        shared=shared,
        running_turns=sum(actor.running_turn is not None for actor in actors),
        connections=call.app.capacity.connections,
        tasks=[Task(**child._asdict()) for child in Supervisor.current().statistics()],
        sessions=[LiveSession(**actor._asdict()) for actor in shown],
        cluster=cluster,
    )


@route("POST", "/v1/admin/sessions/{sessionId}/rebuild", "admin", status=202)
async def rebuild(call: Call, session_id: str) -> Rebuilding:
    """Project a Session's Items again from its event log.

    The projection version rises, so message cursors end. The replay floor stays.
    """
    await call.core.admission.rebuild(call.principal, session_id)
    return Rebuilding(session_id)
