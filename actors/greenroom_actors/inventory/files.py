"""What is stored outside the database: that it is all there, and that all of it has an owner."""

import hashlib
import zlib
from collections.abc import AsyncGenerator, Iterator
from itertools import islice
from pathlib import Path

from greenroom_storage.queries import audit as queries
from greenroom_storage.queries.audit import lookups
from greenroom_storage.records.outputs import Segment
from greenroom_storage.table import Row

from .audit import Audit
from .rows import Fault, Found, Reader, measure

SLICE = 256


class Segments(Reader[Segment]):
    """Each blob is read once. A stream's segments come in order, so its artifact's digest grows with them."""

    _stream = hashlib.sha256()
    _next: Row = ()

    async def check(self, found: list[Found[Segment]]) -> None:
        audit = self.audit
        for segment, (artifact_id, artifact_digest) in found:
            for code, detail in await audit.work(list, self._blob_faults(segment)):
                if await audit.read(lookups.needs_blob, segment.blob_key):
                    await audit.block_if_intact(segment.session_id, "blobs", segment.blob_key, code, detail)
            if (
                artifact_id
                and self._next == _place(segment, 1)
                and self._stream.hexdigest() != artifact_digest
            ):
                detail = "Its segments do not have its digest."
                audit.block(segment.session_id, "artifacts", artifact_id, "digest_mismatch", detail)

    def _blob_faults(self, segment: Segment) -> Iterator[Fault]:
        if (data := self.audit.blobs.get(segment.blob_key)) is None:
            yield "missing_blob", "A segment needs it."
        elif faults := list(measure(data, segment.size, segment.digest)):
            yield from faults
        elif zlib.crc32(data) != segment.checksum:
            yield "digest_mismatch", "Its bytes do not have its checksum."
        elif segment.ordinal == 0:
            self._stream, self._next = hashlib.sha256(data), _place(segment, 1)
        elif self._next == _place(segment, 0):
            self._stream.update(data)
            self._next = _place(segment, 1)


def _place(segment: Segment, ahead: int) -> Row:
    return segment.session_id, segment.publication_id, segment.stream, segment.ordinal + ahead


async def check_blob_owners(audit: Audit) -> AsyncGenerator[None]:
    """A blob is listed before its owner is looked up, and an upload has a row before it has a blob."""
    session_ids = [audit.session_id] if audit.session_id else await audit.work(audit.blobs.sessions)
    for start in range(0, len(session_ids), SLICE):
        listed = (
            blob.key for id in session_ids[start : start + SLICE] for blob in audit.blobs.of_session(id)
        )
        while keys := await audit.work(list, islice(listed, SLICE)):
            audit.checked["blobs"] += len(keys)
            for key in await audit.read(lookups.ownerless_blobs, keys):
                if await audit.work(audit.blobs.get, key) is not None:  # or it was collected meanwhile
                    audit.block(key[0], "blobs", key[1], "orphan", "No segment or upload owns it.")
            yield
        yield


async def check_folder_owners(audit: Audit, root: Path) -> AsyncGenerator[None]:
    """On a shared database each node removes its own folders, some time after a Session is collected."""
    listed, alone = _folders(root, audit.session_id), audit.database.link is None
    while names := await audit.work(list, islice(listed, SLICE)):
        audit.checked["folders"] += len(names)
        sessions = await audit.read(queries.standing, names)
        for name in names:
            if name not in sessions:
                audit.block(name, "folders", "", "orphan", "There is no such Session.")
            elif sessions[name][1] == "collected" and alone and await audit.work((root / name).exists):
                audit.block(name, "folders", "", "leftover", "Its Session was collected.")
        yield


def _folders(root: Path, session_id: str | None) -> Iterator[str]:
    for path in root.glob(session_id or "*"):
        yield path.name
