"""One run of the inventory: what it reads from, and what it has found."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.database import Database, Query
from greenroom_storage.queries import audit
from greenroom_storage.records.inventory import Blocker, InventoryReport

P = ParamSpec("P")
T = TypeVar("T")

MAX_BLOCKERS = 10_000


@dataclass
class Audit:
    database: Database
    blobs: Blobs
    turns: trio.Lock  # all runs together take one connection or thread, so the node keeps serving
    session_id: str | None
    settled: bool
    checked: Counter[str] = field(default_factory=Counter)
    _blockers: set[Blocker] = field(default_factory=set)
    _unlisted: int = 0

    async def read(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with self.turns:
            return await self.database.snapshot(query, *args, **kwargs)

    async def work(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with self.turns:
            return await trio.to_thread.run_sync(lambda: function(*args, **kwargs))

    def block(self, session_id: str, table: str, key: object, code: str, detail: str) -> None:
        """`key` may be a row's whole key, whose Session is then left out."""
        parts = [part for part in key if part != session_id] if isinstance(key, tuple) else [key]
        if len(self._blockers) < MAX_BLOCKERS:
            self._blockers.add(Blocker(str(session_id), table, "/".join(map(str, parts)), code, detail))
        else:
            self._unlisted += 1

    async def block_if_intact(self, session_id: str, table: str, key: object, code: str, detail: str) -> None:
        """For what was missed some time after its row was read: a collector may have begun since."""
        if await self.read(audit.intact, session_id):
            self.block(session_id, table, key, code, detail)

    def report(self) -> InventoryReport:
        checked = dict(sorted(self.checked.items()))
        return InventoryReport(
            self.database.store.id, self.session_id, checked, sorted(self._blockers), self._unlisted
        )
