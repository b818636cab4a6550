"""One WebSocket connection, for blocking, asyncio and Trio callers alike.

trio-websocket needs Trio and a background task, and an iterator can own neither. So the connection
lives on a Trio thread of its own. What crosses over is a whole message, which is a batch of events.
"""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

import msgspec
import trio
from trio_websocket import ConnectionRejected, HandshakeError, WebSocketConnection, open_websocket_url

from greenroom_http.wire.socket import ClientMessage
from greenroom_http.wire.webshell import PREFIX
from greenroom_storage.errors import GreenroomError

from .errors import ApiError, connection_lost, not_running
from .transport import Transport

MAX_MESSAGE = 128 * 2**20
RECEIVE_SIZE = 256 * 2**10
READ_AHEAD = 2  # messages; past it the server holds the rest, in its log


class Socket:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._address = transport.locate()
        self.url = self._address.url
        self._outbox, self._unsent = trio.open_memory_channel[list[str]](math.inf)
        self._inbox: SimpleQueue[str | bytes | GreenroomError] = SimpleQueue()  # ends with why it ended
        self._room = trio.Semaphore(READ_AHEAD)
        self._scope = trio.CancelScope()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        threading.Thread(target=trio.run, args=[self._run], name="greenroom-socket", daemon=True).start()

    # On the caller's thread.

    def send(self, messages: Iterable[ClientMessage]) -> None:
        """Queues them: the server stops reading while we do, so waiting here could be for ever."""
        self._soon(self._outbox.send_nowait, [msgspec.json.encode(message).decode() for message in messages])

    async def receive(self) -> str | bytes:
        """If it is cancelled, a message may be lost. Close the connection then."""
        message = await self._transport.offload(self._inbox.get, abandon=True)
        if isinstance(message, GreenroomError):
            raise message
        self._soon(self._room.release)
        self._transport.reached()
        return message

    def close(self) -> None:
        self._soon(self._scope.cancel)

    def _soon(self, function: Callable[..., object], *args: Any) -> None:
        with suppress(trio.RunFinishedError):
            self._token.result().run_sync_soon(function, *args)

    # On the connection's thread.

    async def _run(self) -> None:
        self._token.set_result(trio.lowlevel.current_trio_token())
        ending: GreenroomError = connection_lost(self.url)
        with suppress(Exception), self._scope:  # however it broke, the caller reconnects
            try:
                await self._connect()
            except ConnectionRejected as refusal:
                ending = ApiError.from_body(self.url, refusal.status_code, refusal.body or b"")
            except HandshakeError as error:
                ending = not_running(self.url, error.__cause__ or "timed out")
        self._inbox.put(ending)

    async def _connect(self) -> None:
        timeout = self._transport.timeout
        async with (
            open_websocket_url(
                f"ws{self.url.removeprefix('http')}{PREFIX}/ws",
                extra_headers=[
                    (name.encode(), text.encode()) for name, text in self._address.headers.items()
                ],
                max_message_size=MAX_MESSAGE,
                receive_buffer_size=RECEIVE_SIZE,
                connect_timeout=timeout,
                disconnect_timeout=1,
            ) as connection,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(self._write, connection)
            while True:
                await self._room.acquire()
                with trio.fail_after(timeout):  # the server sends heartbeats
                    self._inbox.put(await connection.get_message())

    async def _write(self, connection: WebSocketConnection) -> NoReturn:
        while True:
            for text in await self._unsent.receive():
                await connection.send_message(text)
