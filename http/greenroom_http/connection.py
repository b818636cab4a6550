"""Hypercorn's HTTP/1.1 and WebSocket protocols, on a connection made for long streams.

- A fault in one connection ends that connection, not the server.
- Writes can be cancelled, so a client that stops reading cannot outstay a revocation or a shutdown.
- A plain write that fits the socket's buffer costs no task switch, which is most of a fan-out's time.
- Only the start of a body is read until the app asks for the rest, so a stranger costs little memory.
- HTTP/2, whose send buffer has no bound, is not offered.
- Nor is WebSocket compression, which would run on the event loop once for each viewer.

This, `exchange` and `server` are the only modules that know Hypercorn's internals.
"""

import dataclasses
import math
import os
import socket
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import h11
import msgspec
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.events import EndBody, Response
from hypercorn.protocol.events import Event as StreamEvent
from hypercorn.protocol.h11 import H11Protocol, H11WSConnection
from hypercorn.protocol.ws_stream import FrameTooLargeError, WebsocketBuffer, WSStream
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState, Scope
from wsproto.events import CloseConnection, Message
from wsproto.frame_protocol import CloseReason

from greenroom_actors.diagnostics import logger
from greenroom_actors.supervision.signals import Signal
from greenroom_storage.errors import GreenroomError

from .errors import HttpError, describe
from .exchange import Exchange, Send

KEEP_ALIVE = 75  # longer than proxies keep an idle connection, so that they close first
UNSENT_BYTES = 2**20
DEAD_PEER_MS = 120_000
READ_SIZE = 2**16
MAX_HEADERS = 2**16
LINGER = 2.0

Stream = trio.SocketStream | trio.SSLStream[trio.SocketStream]
Meter = Callable[[int, int], None]
"""Told of a WebSocket message's size before and after it grows. Raising refuses the message."""

_MALFORMED = ("malformed_request", "This is not a valid HTTP/1.1 request.")
_UNPARSED = {
    431: ("headers_too_large", f"The request line and headers must be at most {MAX_HEADERS:,} bytes."),
    501: ("unsupported_encoding", "The only Transfer-Encoding taken is chunked."),
}


class _Unwanted(Exception):
    """Ends a WebSocket with a close code. Hypercorn would refuse a message and go on collecting it."""


class _Messages(WebsocketBuffer):
    meter: Meter | None = None

    def extend(self, event: Message) -> None:  # type: ignore[type-arg]
        before = self.length
        try:
            super().extend(event)
            if self.meter:
                self.meter(before, self.length)
        except FrameTooLargeError:
            raise _Unwanted(CloseReason.MESSAGE_TOO_BIG, "limits.body_bytes") from None
        except GreenroomError as refusal:
            raise _Unwanted(CloseReason.TRY_AGAIN_LATER, refusal.code) from None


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
        if isinstance(self.stream, WSStream):
            self.stream.buffer = _Messages(self.config.websocket_max_message_size)

    async def stream_send(self, event: StreamEvent) -> None:
        if isinstance(event, Response) and event.status_code == 500:
            await trio.lowlevel.checkpoint_if_cancelled()  # Hypercorn would call a dropped request our fault
        # Hypercorn closes after answering an unfinished request. Unless told, a client would send the next.
        if isinstance(event, Response) and self.connection.their_state is h11.SEND_BODY:
            event = dataclasses.replace(event, headers=[*event.headers, (b"connection", b"close")])
        await super().stream_send(event)
        # After refusing a handshake, it would keep the connection for ever.
        if isinstance(event, EndBody) and isinstance(self.connection, H11WSConnection):
            await self.send(Closed())

    async def _send_error_response(self, status_code: int) -> None:
        request_id = str(uuid.uuid4())
        _, members = describe(HttpError(status_code, *_UNPARSED.get(status_code, _MALFORMED)), request_id)
        body = msgspec.json.encode({"error": members})
        headers = {
            "content-type": "application/json",
            "content-length": str(len(body)),
            "x-request-id": request_id,
            "connection": "close",
        }
        await self._send_h11_event(h11.Response(status_code=status_code, headers=[*headers.items()]))
        await self._send_h11_event(h11.Data(body))

    async def handle(self, event: Event) -> None:
        try:
            await super().handle(event)
        except _Unwanted as unwanted:
            assert isinstance(self.stream, WSStream)
            await self.stream._send_wsproto_event(CloseConnection(*unwanted.args))
            await self.send(Closed())
        except UnicodeDecodeError:  # Hypercorn takes a handshake's headers to be ASCII
            await self._send_error_response(400)
            await self.send(Closed())


class _Tasks(TaskGroup):
    async def spawn_app(
        self, app: Any, config: Config, scope: Scope, send: Send
    ) -> Callable[..., Awaitable[None]]:
        if scope["type"] != "http":
            return await super().spawn_app(app, config, scope, send)
        exchange: Exchange = app.app.exchange(scope)
        self.spawn(exchange.run, send)
        return exchange.receive


class Connection:
    """The app finds its request's connection in `scope["state"]["connection"]`."""

    def __init__(self, stream: Stream, idle: dict["Connection", float], *, surplus: bool) -> None:
        """While it waits for a request it is in `idle`, with the time that it began to."""
        self.surplus = surplus  # past the limit, and accepted only to be told so
        self._stream = stream
        self._tls = isinstance(stream, trio.SSLStream)
        self._socket = (stream.transport_stream if isinstance(stream, trio.SSLStream) else stream).socket
        self._idle = idle
        self._scope = trio.CancelScope()  # its deadline is the idle timer
        self._writing = trio.Lock()
        self._closed = False
        self._allowance = math.inf  # bytes to read before the app must ask for more
        self._allowed = Signal()
        self._head: bytes | None = None  # of a response whose body is about to follow

    async def run(self, app: ASGIWrapper, config: Config, context: WorkerContext) -> None:
        try:
            with self._scope, suppress(OSError):
                self._rest()
                for name, value in ("TCP_NOTSENT_LOWAT", UNSENT_BYTES), ("TCP_USER_TIMEOUT", DEAD_PEER_MS):
                    if option := getattr(socket, name, None):
                        self._socket.setsockopt(socket.IPPROTO_TCP, option, value)
                client, server = self._socket.getpeername()[:2], self._socket.getsockname()[:2]
                state = ConnectionState({"connection": self})
                async with _Tasks() as tasks:
                    self._protocol = _Protocol(
                        app, config, context, tasks, state, self._tls, client, server, self._on_event
                    )
                    await self._read()
        except Exception:
            logger.exception("connection failed")
        finally:
            self._idle.pop(self, None)
            self._socket.close()

    async def _read(self) -> None:
        with suppress(trio.BrokenResourceError):
            while data := await self._stream.receive_some(READ_SIZE):
                self._allowance -= len(data)
                if not self._closed:
                    await self._protocol.handle(RawData(bytes(data)))
                while self._allowance < 0:
                    await self._allowed.wait()
        self.abort()

    def read_on(self) -> None:
        """Read the rest of this request, however long it is."""
        self._allowance = math.inf
        self._allowed.notify()

    def meter_messages(self, meter: Meter) -> None:
        """As `read_on`, for a WebSocket. What has been read by now is too little to matter."""
        if isinstance(stream := self._protocol.stream, WSStream):
            assert isinstance(stream.buffer, _Messages)
            stream.buffer.meter = meter
            self.read_on()

    def join_next_writes(self) -> None:
        """Send the next two writes as one, which wakes the client once."""
        self._head = b""

    async def _on_event(self, event: Event) -> None:
        # A request is cancelled as its response ends, so the bookkeeping must come before any checkpoint.
        if isinstance(event, RawData):
            if self._head == b"":
                self._head = event.data
                return
            data, self._head = self._head + event.data if self._head else event.data, None
            if data and (rest := self.write_nowait(data)):
                await self.write(rest)
        elif isinstance(event, Updated) and not self._closed:
            if event.idle:
                self._rest()
            else:
                self._idle.pop(self, None)
                self._scope.deadline = math.inf
                self._allowance = READ_SIZE
        elif isinstance(event, Closed):
            # Read on for a moment: closing with unread input could destroy the refusal that explains it.
            self._closed = True
            self._scope.relative_deadline = LINGER
            self.read_on()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            await self._protocol.handle(event)

    def _rest(self) -> None:
        self._idle[self] = now = trio.current_time()
        self._scope.deadline = now + KEEP_ALIVE
        self.read_on()

    def abort(self) -> None:
        """Drop the connection, and cancel whatever is serving it."""
        self._idle.pop(self, None)
        self._scope.cancel()

    def write_nowait(self, data: bytes) -> memoryview | None:
        """Write what the socket takes now. The caller must pass what is returned to `write`."""
        if self._tls or self._writing.locked():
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
