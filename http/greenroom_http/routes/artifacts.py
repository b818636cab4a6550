"""Tool results, artifacts and their bytes."""

import base64
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
import trio
from quart import Response

from greenroom_actors.diagnostics import logger
from greenroom_actors.outputs.results import describe
from greenroom_actors.supervision.courtesy import give_way
from greenroom_actors.usecases.artifacts import artifact_not_found
from greenroom_storage.errors import GreenroomError, Invalid
from greenroom_storage.records.outputs import Artifact

from .. import views
from ..call import Call
from ..errors import HttpError
from ..routing import Router
from ..wire import artifacts as wire
from ..wire.common import Limit
from ..wire.webshell import PREFIX

api = Router("public", "/v1/agents/sessions/{sessionId}")
shell = Router("webshell", PREFIX)
ROUTERS = [api, shell]

MEDIA_TYPE = "application/octet-stream"

_ACCESS = wire.ContentAccess(can_read_content=True)  # whoever reads a Session may download from it


def _view(artifact: Artifact) -> wire.ArtifactView:
    return wire.ArtifactView(msgspec.convert(describe(artifact), wire.Artifact), _ACCESS)


@api("GET", "/items/{itemId}/tool-result", "reader")
async def read_tool_result(call: Call, session_id: str, item_id: str) -> wire.ToolResultView:
    """Get how a tool ended, with a preview and its artifacts."""
    body = await call.core.artifacts.tool_result(call.principal, session_id, item_id)
    return wire.ToolResultView(msgspec.json.decode(body, type=wire.ToolResult), _ACCESS)


@shell("POST", "/tool-results/get", "reader")
async def get_tool_result(call: Call, body: wire.ShellToolResultRequest) -> wire.ToolResultView:
    """Get how a tool ended, with a preview and its artifacts."""
    return await read_tool_result(call, body.session_id, body.item_id)


@api("GET", "/artifacts", "reader")
async def list_artifacts(
    call: Call, session_id: str, cursor: str | None = None, limit: Limit = 20
) -> wire.ArtifactPage:
    """List a Session's artifacts, newest first."""
    page = await call.core.artifacts.page(call.principal, session_id, cursor, limit)
    return wire.ArtifactPage(
        data=[_view(artifact) for artifact in page.members], **views.page_fields(page.next_cursor)
    )


@shell("POST", "/artifacts/query", "reader")
async def query_artifacts(call: Call, body: wire.ShellArtifactsQuery) -> wire.ShellArtifactPage:
    """List a Session's artifacts, newest first."""
    page = await list_artifacts(call, body.session_id, body.cursor, body.limit)
    return wire.ShellArtifactPage(page.has_more, page.next_cursor, page.data)


@api("GET", "/artifacts/{artifactId}", "reader")
async def read_artifact(call: Call, session_id: str, artifact_id: str) -> wire.ArtifactView:
    """Get an artifact's size and digest."""
    return _view(await call.core.artifacts.get(call.principal, session_id, artifact_id))


@shell("POST", "/artifacts/get", "reader")
async def get_artifact(call: Call, body: wire.ShellArtifactRequest) -> wire.ArtifactView:
    """Get an artifact's size and digest."""
    return await read_artifact(call, body.session_id, body.artifact_id)


@api(
    "GET",
    "/artifacts/{artifactId}/content",
    "reader",
    produces=(MEDIA_TYPE,),
    other_statuses=(206,),
    headers={"Range": "One range of bytes.", "If-Range": "An ETag.", "If-Match": "ETags, or `*`."},
    tickets=True,
)
async def download_artifact(call: Call, session_id: str, artifact_id: str, revision: str = "") -> Response:
    """Download an artifact's bytes, or one range of them. `revision` is its SHA-256.

    A failure after the headers drops the connection, so a body of the announced length is whole.
    """
    artifact = await call.core.artifacts.get(call.principal, session_id, artifact_id)
    if not revision:
        raise Invalid("revision_required", "Add ?revision= with the artifact's revision.")
    if revision != artifact.digest:
        raise artifact_not_found()
    asked, etag = call.request.headers, f'"{artifact.digest}"'
    if not {etag, "*"} & {tag.strip() for tag in asked.get("If-Match", "*").split(",")}:
        raise HttpError(412, "artifact_revision_mismatch", "If-Match does not list this artifact's ETag.")
    ranged = "Range" in asked and asked.get("If-Range", etag).strip() == etag
    start, end = _parse_range(asked["Range"], artifact.size) if ranged else (0, artifact.size)
    headers = {
        "ETag": etag,
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(artifact.digest)).decode()}:",
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-store, no-transform",
        "Content-Disposition": f'attachment; filename="{artifact.stream}.bin"',
        "X-Accel-Buffering": "no",
    } | ({"Content-Range": f"bytes {start}-{end - 1}/{artifact.size}"} if ranged else {})
    body: AsyncGenerator[bytes] | bytes = b""
    if call.request.method != "HEAD":
        body = _guarded(
            call,
            await call.core.artifacts.content(call.principal, artifact, start, end, call.connection.abort),
        )
    response = Response(body, 206 if ranged else 200, headers, content_type=MEDIA_TYPE)
    response.content_length = end - start
    return response


async def _guarded(call: Call, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
                await give_way()
    except GreenroomError as error:
        logger.warning("download ended", request_id=call.request_id, code=error.code)
        call.connection.abort()
        await trio.lowlevel.checkpoint()


def _parse_range(header: str, size: int) -> tuple[int, int]:
    """Start and exclusive end."""
    if "," in header:
        raise Invalid("unsupported_range", "Ask for one range at a time.")
    match = re.fullmatch(r"bytes=([0-9]{0,30})-([0-9]{0,30})", header.strip())
    first, last = (int(bound) if bound else None for bound in (match.groups() if match else ("", "")))
    if first is None and last is not None:
        start, end = max(size - last, 0), size
    elif first is not None and (last is None or first <= last):
        start, end = first, size if last is None else min(last + 1, size)
    else:
        raise Invalid("invalid_range", "A range is bytes=a-b with a <= b, bytes=a- or bytes=-n.")
    if start >= end:
        message = f"The artifact has {size} bytes."
        raise HttpError(416, "range_not_satisfiable", message, {"Content-Range": f"bytes */{size}"})
    return start, end
