"""The node itself: health, metrics and its own description."""

from importlib.metadata import version
from typing import Any

import trio
from prometheus_client import CONTENT_TYPE_LATEST
from quart import Response

from greenroom_storage.errors import Unavailable

from ..call import Call
from ..openapi import build_document
from ..routing import Router
from ..wire.access import Rebuilding, Status

route = Router("node")
ROUTERS = [route]


@route("GET", "/healthz", "open")
async def health(call: Call) -> dict[str, str]:
    """Answers while the process is alive."""
    return {"status": "ok"}


@route("GET", "/readyz", "open")
async def readiness(call: Call) -> dict[str, str]:
    """Answers 200 while the node can serve: its database answers, and it is not shutting down."""
    if call.app.closing.is_set():
        raise Unavailable("shutting_down", "The server is shutting down.")
    await call.core.context.database.ping()
    return {"status": "ready"}


@route("GET", "/openapi.json", "open")
async def openapi(call: Call) -> dict[str, Any]:
    """This document."""
    if call.app.openapi is None:
        call.app.openapi = await trio.to_thread.run_sync(build_document, call.app.routes, call.app.base_url)
    return call.app.openapi


@route("GET", "/metrics", "admin", produces=("text/plain",))
async def metrics(call: Call) -> Response:
    """Metrics in Prometheus's text format."""
    call.principal.require_admin_key()
    return Response(call.app.metrics.render(), content_type=CONTENT_TYPE_LATEST)


@route("GET", "/v1/admin/status", "admin")
async def status(call: Call) -> Status:
    """What the node is doing."""
    call.principal.require_admin_key()
    core = call.core
    shared = await core.credentials.others_can_sign_in()
    return Status(
        version("greenroom"), call.app.base_url, core.registry.actor_count, core.streams.viewer_count, shared
    )


@route("POST", "/v1/admin/sessions/{sessionId}/rebuild", "admin", status=202)
async def rebuild(call: Call, session_id: str) -> Rebuilding:
    """Project a Session's Items again from its event log.

    The projection version rises, so message cursors end. The replay floor stays.
    """
    await call.core.admission.rebuild(call.principal, session_id)
    return Rebuilding(session_id)
