"""The inventory: a read-only audit of all that is stored, in bounded slices, beside a serving node.

It takes no lock and no lease. What it finds is damage whatever was being written meanwhile.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import trio

from greenroom_storage.blobs import Blobs, claim
from greenroom_storage.database import Database
from greenroom_storage.errors import Corrupt, NotFound, SetupError
from greenroom_storage.queries import audit as queries
from greenroom_storage.records.inventory import InventoryProgress, InventoryReport

from .audit import Audit
from .files import Segments, check_blob_owners, check_folder_owners
from .journal import Revisions, Snapshots
from .messages import Events
from .rows import Reader

_READERS: dict[str, type[Reader[Any]]] = {
    "events": Events,
    "journal": Revisions,
    "segments": Segments,
    "snapshots": Snapshots,
}


class Inventory:
    def __init__(self, database: Database, blobs: Blobs, data_dir: Path) -> None:
        self._database = database
        self._blobs = blobs
        self._folders = data_dir / "sessions"
        self._turns = trio.Lock()

    async def check(
        self,
        session_id: str | None = None,
        *,
        settled: bool = False,
        on_progress: Callable[[InventoryProgress], None] = lambda _: None,
    ) -> InventoryReport:
        """Everything, or one Session, even a deleted one. With `settled`, unfinished work blocks too."""
        await self.require(session_id)
        async with aclosing(self.run(session_id, settled=settled)) as steps:
            async for step in steps:
                if isinstance(step, InventoryReport):
                    return step
                on_progress(step)
        raise AssertionError("unreachable: a run ends with its report")

    async def require(self, session_id: str | None) -> None:
        if session_id is not None and not await self._database.read(queries.standing, [session_id]):
            raise NotFound("session_not_found", "This store never had a Session with that whole id.")

    async def run(
        self, session_id: str | None = None, *, settled: bool = False
    ) -> AsyncGenerator[InventoryProgress | InventoryReport]:
        """Progress after each slice, and then the report."""
        audit = Audit(self._database, self._blobs, self._turns, session_id, settled)
        passes = await self._passes(audit)
        for done, (name, slices) in enumerate(passes.items()):
            try:
                async with aclosing(slices):
                    async for _ in slices:
                        yield InventoryProgress(name, done, len(passes), audit.checked.total())
            except Corrupt as error:
                audit.block("", name, "", error.code, error.message)
        yield audit.report()

    async def strays(self) -> InventoryReport:
        """Only the blobs and folders that nothing owns."""
        audit = Audit(self._database, self._blobs, self._turns, None, settled=False)
        await claim.verify(self._database, self._blobs)
        for slices in self._ownership(audit).values():
            async for _ in slices:
                pass
        return audit.report()

    def _ownership(self, audit: Audit) -> dict[str, AsyncGenerator[None]]:
        return {"blobs": check_blob_owners(audit), "folders": check_folder_owners(audit, self._folders)}

    async def _passes(self, audit: Audit) -> dict[str, AsyncGenerator[None]]:
        try:
            drift = await self._database.drift() or []
            for each in drift:
                key = f"{each.name.kind} {each.name.name}".strip()
                detail = str(each)
                audit.block("", each.name.table or each.name.name, key, "schema_drift", f"T{detail[1:]}.")
            if any(each.name.kind in ("table", "column") and each.how != "unknown" for each in drift):
                return {}  # our statements would not run
            await claim.verify(self._database, self._blobs)
        except SetupError as error:
            audit.block("", "store", "", error.code, error.message)
            return {}
        return {
            table.name: _READERS.get(table.name, Reader)(audit, table).slices()
            for table in queries.tables(one_session=audit.session_id is not None)
        } | self._ownership(audit)
