"""Hypercorn's HTTP/1.1 and WebSocket protocols, on a connection made for long streams.

- A fault in one connection ends that connection, not the server.
- Writes can be cancelled, so a client that stops reading cannot outstay a revocation or a shutdown.
- A write that fits the socket's buffer costs no task switch, which is most of a fan-out's time.
- Cleartext HTTP/2, whose send buffer has no bound, is not offered. TLS and HTTP/2 are a proxy's job.
- Nor is WebSocket compression, which would run on the event loop once for each viewer.

This is the only module that knows Hypercorn's internals.
"""

import dataclasses
import errno
import logging
import math
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.events import Event as StreamEvent
from hypercorn.protocol.events import Response
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from greenroom_actors.diagnostics import logger
from greenroom_storage.errors import SetupError

BACKLOG = 4096  # room for every client to reconnect at once
KEEP_ALIVE = 75  # longer than proxies keep an idle connection, so that they close first
UNSENT_BYTES = 2**20
DEAD_PEER_MS = 120_000
READ_SIZE = 2**16
LINGER = 2.0
DRAIN_TIMEOUT = 2.0
MAX_SOCKET_MESSAGE = 10 * 2**20


class _Protocol(H11Protocol):
    async def _check_protocol(self, event: h11.Request) -> None:
        """Where Hypercorn would switch to HTTP/2."""

    async def _create_stream(self, request: h11.Request) -> None:
        kept = [header for header in request.headers if header[0] != b"sec-websocket-extensions"]
        if len(kept) < len(request.headers):
            request = h11.Request(
                method=request.method, target=request.target, headers=kept, http_version=request.http_version
            )
        await super()._create_stream(request)

    async def stream_send(self, event: StreamEvent) -> None:
        # Hypercorn closes after answering an unfinished request. Unless told, a client would send the next.
        if isinstance(event, Response) and self.connection.their_state is h11.SEND_BODY:
            event = dataclasses.replace(event, headers=[*event.headers, (b"connection", b"close")])
        await super().stream_send(event)

    async def handle(self, event: Event) -> None:
        await super().handle(event)
        # Hypercorn refuses a message that is too large, and then goes on collecting it.
        too_large = isinstance(self.stream, WSStream) and self.stream.buffer.length > MAX_SOCKET_MESSAGE
        if too_large and isinstance(event, RawData):
            await self.send(Closed())


class Connection:
    """The app finds its request's connection in `scope["state"]["connection"]`."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._socket = stream.socket
        self._scope = trio.CancelScope(relative_deadline=KEEP_ALIVE)  # its deadline is the idle timer
        self._writing = trio.Lock()
        self._closed = False
        self.idle = True

    async def run(self, app: ASGIWrapper, config: Config, context: WorkerContext) -> None:
        try:
            with self._scope, suppress(OSError):
                for name, value in ("TCP_NOTSENT_LOWAT", UNSENT_BYTES), ("TCP_USER_TIMEOUT", DEAD_PEER_MS):
                    if option := getattr(socket, name, None):
                        self._socket.setsockopt(socket.IPPROTO_TCP, option, value)
                client, server = self._socket.getpeername()[:2], self._socket.getsockname()[:2]
                state = ConnectionState({"connection": self})
                async with TaskGroup() as tasks:
                    self._protocol = _Protocol(
                        app, config, context, tasks, state, False, client, server, self._on_event
                    )
                    await self._read()
        except Exception:
            logger.exception("connection failed")
        finally:
            self._socket.close()

    async def _read(self) -> None:
        with suppress(trio.BrokenResourceError):
            while data := await self._stream.receive_some(READ_SIZE):
                if not self._closed:
                    await self._protocol.handle(RawData(bytes(data)))
        self.abort()

    async def _on_event(self, event: Event) -> None:
        # Quart cancels its task as a response ends, so the bookkeeping here must come before any checkpoint.
        if isinstance(event, RawData):
            if event.data and (rest := self.write_nowait(event.data)):
                await self.write(rest)
        elif isinstance(event, Updated) and not self._closed:
            self.idle = event.idle
            self._scope.relative_deadline = KEEP_ALIVE if event.idle else math.inf
        elif isinstance(event, Closed):
            # Read on for a moment: closing with unread input could destroy the refusal that explains it.
            self._closed = True
            self._scope.relative_deadline = LINGER
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            await self._protocol.handle(event)

    def abort(self) -> None:
        """Drop the connection, and cancel whatever is serving it."""
        self._scope.cancel()

    def write_nowait(self, data: bytes) -> memoryview | None:
        """Write what the socket takes now. The caller must pass what is returned to `write`."""
        if self._writing.locked():
            return memoryview(data)
        try:
            sent = os.write(self._socket.fileno(), data)
        except BlockingIOError:
            sent = 0
        except OSError:
            self.abort()
            return None
        return None if sent == len(data) else memoryview(data)[sent:]

    async def write(self, data: memoryview) -> None:
        try:
            if self._writing.locked():
                await self._writing.acquire()
            else:  # no checkpoint, so nothing gets between the halves of a write
                self._writing.acquire_nowait()
            try:
                await self._stream.send_all(data)
            finally:
                self._writing.release()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self.abort()
            await trio.lowlevel.checkpoint()
        except BaseException:
            self.abort()  # nothing can follow half a message
            raise


async def open_listeners(host: str, port: int) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(port, host=host, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                "port_in_use", f"Port {port} on {host} is in use. Stop what listens there, or pass --port."
            ) from None
        raise SetupError("cannot_listen", f"Cannot listen on {host} port {port}: {error}.") from None


class HttpServer:
    def __init__(self, app: Callable[..., Awaitable[None]], listeners: list[trio.SocketListener]) -> None:
        self._app = ASGIWrapper(app)
        self._listeners = listeners
        self._context = WorkerContext(None)
        self._accepting = trio.CancelScope()
        self._finished = trio.Event()
        self._connections: set[Connection] = set()
        self._config = Config.from_mapping(
            errorlog=logging.getLogger("greenroom.hypercorn"),
            keep_alive_max_requests=2**62,
            include_server_header=False,
            websocket_max_message_size=MAX_SOCKET_MESSAGE,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as connections:
            with self._accepting:
                await trio.serve_listeners(self._serve, self._listeners, handler_nursery=connections)
            await self._context.terminated.set()
            for connection in self._connections:
                if connection.idle:
                    connection.abort()
            connections.cancel_scope.relative_deadline = DRAIN_TIMEOUT
        self._finished.set()

    async def stop(self) -> None:
        """Stop accepting, and give requests under way a moment to finish."""
        self._accepting.cancel()
        await self._finished.wait()

    async def _serve(self, stream: trio.SocketStream) -> None:
        connection = Connection(stream)
        self._connections.add(connection)
        try:
            await connection.run(self._app, self._config, self._context)
        finally:
            self._connections.remove(connection)
