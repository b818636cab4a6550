"""Reading artifacts' bytes, a segment at a time, for as long as the reader may and keeps up.

Each download holds a read lease, which deletion voids. The lease and the timeout are checked on
every chunk, and access once a window; timers do the same for a reader that has stalled.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import ExitStack
from typing import NoReturn

import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.database import Database
from greenroom_storage.errors import Busy, Conflict
from greenroom_storage.records.outputs import Segment
from greenroom_storage.records.sessions import Session, Turn

from ..access.principal import Principal
from ..access.rechecks import Rechecker, Watch
from ..options import Options
from ..supervision.signals import Signal
from . import segments

CHUNK_SIZE = 2**20


class Download:
    def __init__(
        self, downloads: "Downloads", principal: Principal, session: Session, abort: Callable[[], None]
    ) -> None:
        self.session_id = session.id
        self.reader = (principal.tenant, principal.actor)
        self.progressed_at = trio.current_time()
        self._downloads = downloads
        self._abort = abort
        self._watch = Watch(principal, session.workspace_id, self.void)
        self._voided = False
        self._held = ExitStack()
        self._held.enter_context(downloads.rechecker.watching(self._watch))
        self._held.callback(downloads.active.discard, self)

    def close(self) -> None:
        self._held.close()

    def void(self) -> None:
        self._voided = True
        self.close()
        self._abort()

    async def read(self, segment: Segment) -> bytes:
        return await trio.to_thread.run_sync(segments.read, self._downloads.blobs, segment)

    async def chunks(self, pieces: Sequence[tuple[Segment, slice]], first: bytes) -> AsyncGenerator[bytes]:
        """`first` is the first segment, which the caller has read so as to refuse before it answers."""
        rechecker, data = self._downloads.rechecker, first
        del first
        try:
            for index, (segment, part) in enumerate(pieces):
                data = await self.read(segment) if index else data
                for start in range(part.start, part.stop, CHUNK_SIZE):
                    if rechecker.every_delivery:
                        await rechecker.check([self._watch])
                    if self._voided:
                        raise Conflict("tool_output_read_expired", "The download's lease has ended.")
                    self.progressed_at = trio.current_time()
                    yield data[start : min(start + CHUNK_SIZE, part.stop)]
        finally:
            self.close()


class Downloads:
    def __init__(self, database: Database, blobs: Blobs, options: Options) -> None:
        self.blobs = blobs
        self.rechecker = Rechecker(database, options.read_revalidation_interval)
        self.active: set[Download] = set()
        self._options = options
        self._opened = Signal()

    def open(self, principal: Principal, session: Session, abort: Callable[[], None]) -> Download:
        """`abort` must drop the reader's connection, even in the middle of a write."""
        running = Counter(download.reader for download in self.active)[principal.tenant, principal.actor]
        if running >= self._options.max_concurrent_reads:
            raise Busy("artifact_read_limit", f"You have {running} downloads running. Wait for one to end.")
        download = Download(self, principal, session, abort)
        self.active.add(download)
        self._opened.notify()
        return download

    def void_deleted(self, session: Session, turn: Turn | None) -> None:
        if session.status == "deleted":
            for download in [download for download in self.active if download.session_id == session.id]:
                download.void()

    async def time_out_stalled(self) -> NoReturn:
        timeout = self._options.read_timeout
        while True:
            while not self.active:
                await self._opened.wait()
            await trio.sleep_until(min(download.progressed_at for download in self.active) + timeout)
            for download in [d for d in self.active if d.progressed_at + timeout <= trio.current_time()]:
                download.void()
