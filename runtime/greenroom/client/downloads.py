"""An artifact's bytes: resumed after a cut, and checked against its SHA-256."""

import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from greenroom_http.wire.artifacts import Artifact
from greenroom_storage.errors import Corrupt

from . import paths
from .errors import connection_lost
from .streams import resumed
from .transport import Transport


class Content:
    def __init__(self, transport: Transport, artifact: Artifact) -> None:
        self._transport = transport
        self._artifact = artifact
        self._digest = hashlib.sha256()
        self.position = 0

    def skip(self, held: Path) -> None:
        """Go on after the bytes that the file holds. Touches the disk."""
        with held.open("rb") as file:
            self._digest, self.position = hashlib.file_digest(file, "sha256"), file.tell()

    async def chunks(self) -> AsyncGenerator[list[bytes]]:
        transport, artifact = self._transport, self._artifact
        if self.position < artifact.byte_length:
            path = paths.sessions(artifact.session_id, "artifacts", artifact.id, "content")
            rest = {"Range": f"bytes={self.position}-"} if self.position else {}
            async with (
                transport.open("GET", path, {"revision": artifact.revision}, rest) as response,
                aclosing(transport.chunks(response)) as chunks,
            ):
                async for chunk in chunks:
                    self._digest.update(chunk)
                    self.position += len(chunk)
                    yield [chunk]
            if self.position < artifact.byte_length:
                raise connection_lost(response.url.netloc.decode())
        if self._digest.hexdigest() != artifact.sha256:
            raise Corrupt(
                "artifact_corrupt", "The bytes do not match the artifact's SHA-256. Download it again."
            )


async def download(
    transport: Transport, artifact: Artifact, target: Path, on_progress: Callable[[int], object] | None
) -> Path:
    # Named by the digest, so that only a download of the same bytes goes on from it.
    partial = target.with_name(f"{target.name}.{artifact.sha256[:12]}.part")
    content = Content(transport, artifact)
    try:
        with await transport.offload(partial.open, "ab") as file:
            await transport.offload(content.skip, partial)
            async with resumed(transport, content.chunks) as chunks:
                async for chunk in chunks:
                    await transport.offload(file.write, chunk)
                    if on_progress:
                        on_progress(content.position)
    except Corrupt:
        await transport.offload(partial.unlink)
        raise
    return await transport.offload(partial.replace, target)
