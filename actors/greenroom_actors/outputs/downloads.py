"""Reading artifacts' bytes, a segment at a time, for as long as the reader may and keeps up.

Deletion ends a download: at once on the node that deletes, and on any other at its next chunk or,
if its reader has stalled, at the next window. Until then a read lease keeps that node's collector away.
Access is checked once a window.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NoReturn

import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.bridge import when_done
from greenroom_storage.database import Database
from greenroom_storage.errors import Busy, Conflict, Exhausted, GreenroomError
from greenroom_storage.queries import retirements
from greenroom_storage.records.outputs import Segment
from greenroom_storage.records.sessions import Session, Turn

from ..access.principal import Principal
from ..access.rechecks import IDLE_WINDOW, Rechecker, Watch
from ..options import Options
from ..retention.leases import ReadLeases
from ..supervision.signals import Signal
from ..supervision.supervisor import Supervisor
from . import segments

CHUNK_SIZE = 2**20
READERS = 4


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

    async def chunks(self, pieces: Sequence[tuple[Segment, slice]]) -> AsyncGenerator[bytes]:
        """Yields b"" once the first segment is verified, so that a caller can refuse before it answers."""
        downloads = self._downloads
        reads = (downloads.readers.submit(segments.read, downloads.blobs, segment) for segment, _ in pieces)
        try:
            if downloads.shared and len(pieces) > 1:  # a single segment is read before the answer begins
                await self._lease()
            upcoming = next(reads, None)
            for index, (_, part) in enumerate(pieces):
                assert upcoming is not None
                await when_done(upcoming).wait()
                data, upcoming = upcoming.result(), next(reads, None)  # read while this one is being sent
                if index == 0:
                    yield b""
                for start in range(part.start, part.stop, CHUNK_SIZE):
                    await self._check()
                    yield bytes(data[start : min(start + CHUNK_SIZE, part.stop)])
        finally:
            self.close()

    async def _lease(self) -> None:
        leases = self._downloads.leases
        with suppress(Exhausted):  # a full database still serves reads, and stops the collectors too
            self._held.callback(leases.give_back, await leases.take(self.session_id))

    async def _check(self) -> None:
        if self._downloads.shared:
            await self._downloads.void_deleted_elsewhere([self])
        if self._downloads.rechecker.every_delivery:
            await self._downloads.rechecker.check([self._watch])
        if self._voided:
            raise Conflict("tool_output_read_expired", "The download's lease has ended.")
        self.progressed_at = trio.current_time()


class Downloads:
    def __init__(self, database: Database, blobs: Blobs, options: Options) -> None:
        self.blobs = blobs
        self.leases = ReadLeases(database)
        self.shared = options.shared
        self._database = database
        self.rechecker = Rechecker(database, options.read_revalidation_interval)
        self.readers = ThreadPoolExecutor(READERS, "greenroom-download")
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

    def start(self, supervisor: Supervisor) -> None:
        if self.shared:
            supervisor.start("read leases", self.leases.run, stop=self.leases.drop_returned)
            supervisor.start("download deletions", self._watch_for_deletions)
        supervisor.start("download rechecker", self.rechecker.run)
        supervisor.start("download timeouts", self.time_out_stalled, stop=self.stop)

    async def stop(self) -> None:
        self.readers.shutdown(wait=False)

    def void_deleted(self, session: Session, turn: Turn | None) -> None:
        if session.status == "deleted":
            for download in [download for download in self.active if download.session_id == session.id]:
                download.void()

    async def void_deleted_elsewhere(self, downloads: Sequence[Download]) -> None:
        session_ids = list({download.session_id for download in downloads})
        deleted = await self._database.read(retirements.deleted_among, session_ids)
        for download in downloads:
            if download.session_id in deleted and download in self.active:
                download.void()

    async def _watch_for_deletions(self) -> NoReturn:
        while True:
            while not self.active:
                await self._opened.wait()
            await trio.sleep(self._options.read_revalidation_interval or IDLE_WINDOW)
            if self.active:
                with suppress(GreenroomError):  # the rechecker fails closed
                    await self.void_deleted_elsewhere(list(self.active))

    async def time_out_stalled(self) -> NoReturn:
        timeout = self._options.read_timeout
        while True:
            while not self.active:
                await self._opened.wait()
            await trio.sleep_until(min(download.progressed_at for download in self.active) + timeout)
            for download in [d for d in self.active if d.progressed_at + timeout <= trio.current_time()]:
                download.void()
