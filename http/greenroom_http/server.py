"""Accepts connections, as many as the limit and the process's files allow, and drains them at the end."""

import logging
import resource
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.worker_context import WorkerContext

from .connection import MAX_HEADERS, Connection, Stream

if TYPE_CHECKING:
    from .app import App

DRAIN_TIMEOUT = 2.0
EVICT_AFTER = 5.0  # a full server drops a connection that has been without a request for this long
SURPLUS_TIMEOUT = 5.0
# Of the files that the process may open. The rest are for the database, blobs and agents.
CONNECTIONS_SHARE = 3 / 4
SURPLUS_SHARE = 1 / 16


class HttpServer:
    def __init__(self, app: "App", listeners: Sequence[trio.abc.Listener[Any]]) -> None:
        limits, (files, _) = app.options.limits, resource.getrlimit(resource.RLIMIT_NOFILE)
        files = 2**20 if files == resource.RLIM_INFINITY else files
        self._limit = min(limits.connections, int(files * CONNECTIONS_SHARE))
        self._surplus_limit = int(files * SURPLUS_SHARE)
        self._surplus = 0
        self._app = ASGIWrapper(app)
        self._capacity = app.capacity
        self._listeners = [*listeners]
        self._context = WorkerContext(None)
        self._accepting = trio.CancelScope()
        self._finished = trio.Event()
        self._idle: dict[Connection, float] = {}  # longest first
        self._config = Config.from_mapping(
            errorlog=logging.getLogger("greenroom.hypercorn"),
            keep_alive_max_requests=2**62,
            include_server_header=False,
            h11_max_incomplete_size=MAX_HEADERS,
            websocket_max_message_size=limits.body_bytes,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as connections:
            with self._accepting:
                await trio.serve_listeners(self._serve, self._listeners, handler_nursery=connections)
            await self._context.terminated.set()
            for connection in [*self._idle]:
                connection.abort()
            connections.cancel_scope.relative_deadline = DRAIN_TIMEOUT
        self._finished.set()

    async def stop(self) -> None:
        """Stop accepting, and give requests under way a moment to finish."""
        self._accepting.cancel()
        await self._finished.wait()

    async def _serve(self, stream: Stream) -> None:
        if self._capacity.connections < self._limit or self._evict():
            self._capacity.connections += 1
            try:
                await self._run(Connection(stream, self._idle, surplus=False))
            finally:
                self._capacity.connections -= 1
        elif self._surplus < self._surplus_limit:
            self._surplus += 1
            with trio.move_on_after(SURPLUS_TIMEOUT):
                await self._run(Connection(stream, {}, surplus=True))
            self._surplus -= 1

    async def _run(self, connection: Connection) -> None:
        await connection.run(self._app, self._config, self._context)

    def _evict(self) -> bool:
        for connection, since in self._idle.items():
            if trio.current_time() - since < EVICT_AFTER:
                break
            connection.abort()
            return True
        return False
