"""The journal's lines and resources, and the native snapshots of them."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import astuple

from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries.audit import lookups
from greenroom_storage.records.journal import Revision, Snapshot
from greenroom_storage.table import Row

from ..journal import lines, snapshots
from ..journal.documents import Ref
from .rows import Fault, Found, Reader, measure, session_key

_decode_refs = msgspec.json.Decoder(list[Ref]).decode


class Revisions(Reader[Revision]):
    def faults(self, record: Revision, beside: Row) -> Iterator[Fault]:
        if faults := list(measure(record.lines, record.size, record.record_digest)):
            yield from faults
            return
        _decode_refs(record.resources)
        itself = range(record.revision, record.revision + 1)
        try:
            lines.parse(session_key(record.session_id, beside), *lines.verified([record], itself))
        except GreenroomError as error:
            yield (
                "malformed_journal",
                error.message.replace("The transaction is refused", "Its lines are wrong"),
            )
        previous, page = beside[2:]
        if page and snapshots.generate_pages([record], itself, previous)[0].resource.digest != page:
            yield "snapshot_mismatch", "It no longer gives the snapshot page that it once gave."

    async def check(self, found: list[Found[Revision]]) -> None:
        listing = [revision for revision, _ in found if revision.resources != b"[]"]
        owners = [(revision.session_id, str(revision.revision)) for revision in listing]
        for revision, owned in zip(
            listing, await self.audit.read(lookups.owned, "journal", owners), strict=True
        ):
            if wrong := owned ^ {astuple(ref) for ref in _decode_refs(revision.resources)}:
                detail = f"It does not own the resources that it lists, such as {min(wrong)[0]}."
                await self.audit.block_if_intact(
                    revision.session_id, self.table.name, revision.revision, "missing_reference", detail
                )


class Snapshots(Reader[Snapshot]):
    async def check(self, found: list[Found[Snapshot]]) -> None:
        for snapshot, beside in found:
            manifest = snapshots.describe(session_key(snapshot.session_id, beside), snapshot).manifest
            if not await self.audit.read(
                lookups.pins, snapshot.session_id, snapshot.id, manifest.resource_id
            ):
                detail = "Its manifest is missing, or describes something else."
                await self.audit.block_if_intact(
                    snapshot.session_id, self.table.name, snapshot.id, "snapshot_mismatch", detail
                )
