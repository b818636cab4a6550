"""Reading tool results and artifacts."""

from collections.abc import AsyncGenerator, Callable

from greenroom_storage.errors import NotFound
from greenroom_storage.queries import outputs
from greenroom_storage.records.outputs import Artifact
from greenroom_storage.values import MAX_INTEGER

from ..access.principal import Principal
from ..outputs import segments
from ..outputs.downloads import Downloads
from ..paging import Counter, Page, check_limit, cut_page, decode_cursor
from ..sessions.context import Context
from .gate import Gate


def artifact_not_found() -> NotFound:
    return NotFound("artifact_not_found", "This Session has no such artifact, revision or tool result.")


class Artifacts:
    def __init__(self, context: Context, gate: Gate, downloads: Downloads) -> None:
        self._database = context.database
        self._gate = gate
        self._downloads = downloads

    async def tool_result(self, principal: Principal, session_id: str, item_id: str) -> bytes:
        await self._gate.open(principal, session_id)
        if (result := await self._database.read(outputs.tool_result, session_id, item_id)) is None:
            raise artifact_not_found()
        return result.body

    async def page(
        self, principal: Principal, session_id: str, cursor: str | None, limit: int
    ) -> Page[Artifact]:
        """Newest first, so the first page fixes which artifacts are members."""
        check_limit(limit)
        await self._gate.open(principal, session_id)
        scope = ("artifacts", session_id)
        before = decode_cursor(cursor, scope, tuple[Counter, str]) or (MAX_INTEGER, "")
        found = await self._database.read(outputs.artifacts, session_id, before, limit + 1)
        return cut_page(found, limit, scope, lambda artifact: (artifact.sequence, artifact.stream))

    async def get(self, principal: Principal, session_id: str, artifact_id: str) -> Artifact:
        await self._gate.open(principal, session_id)
        if (artifact := await self._database.read(outputs.artifact, session_id, artifact_id)) is None:
            raise artifact_not_found()
        return artifact

    async def content(
        self, principal: Principal, artifact: Artifact, start: int, end: int, abort: Callable[[], None]
    ) -> AsyncGenerator[bytes]:
        """Bytes `start` to `end` (exclusive). If access is lost or the reader stalls, `abort` is called."""
        stored = await self._database.read(
            outputs.segments,
            artifact.session_id,
            artifact.publication_id,
            artifact.stream,
            0,
            artifact.segment_count - 1,
        )
        pieces = list(segments.spanning(stored, start, end))
        # Authorized last, so that no deletion falls between the check and the lease.
        session = (await self._gate.open(principal, artifact.session_id)).session
        chunks = self._downloads.open(principal, session, abort).chunks(pieces)
        await anext(chunks, None)
        return chunks
