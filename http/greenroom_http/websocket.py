"""The WebShell's WebSocket: its commands, any number of subscriptions and the Session list.

One task writes, and the others hand it a message at a time, so a slow client slows only its own readers.
"""

import math
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
import trio
from quart import Websocket
from quart.globals import websocket_ctx

from greenroom_actors.access.principal import Principal
from greenroom_actors.access.rechecks import Watch
from greenroom_actors.usecases.listing import ListChange
from greenroom_actors.usecases.streams import Subscription
from greenroom_storage.errors import Busy, GreenroomError, Invalid, NotFound, TooLarge, Unauthenticated

from .auth import SIGNATURE, bearer_secret
from .call import Call
from .capacity import Buffers
from .connection import Connection
from .documents import convert, parse_json
from .encoders import SHELL, Spelling
from .views import shell_session
from .wire import socket as wire
from .wire.webshell import PREFIX, ShellResync

if TYPE_CHECKING:
    from .app import App

PATH = f"{PREFIX}/ws"
AUTH_TIMEOUT = 10.0
MAX_AUTH = 4096  # characters; a stranger gets no more parsed
CLOSE_TIMEOUT = 1.0
MAX_REQUESTS = 16  # at once; past it we stop reading
MAX_CATCHING_UP = 4
GOING_AWAY = 1001
UNAUTHENTICATED = 4401


def current() -> Websocket:
    return websocket_ctx.websocket


async def authenticate_handshake(app: "App", socket: Websocket) -> Principal | None:
    """None if the client, like any browser, sends no credential in headers."""

    async def no_body() -> bytes:
        return b""

    if bearer_secret(socket) is not None or SIGNATURE in socket.headers:
        return await app.authenticator.authenticate(socket, no_body)
    return None


async def serve(app: "App", socket: Websocket, principal: Principal | None) -> None:
    connection: Connection = socket.scope["state"]["connection"]
    await socket.accept()
    secret, code = bearer_secret(socket), UNAUTHENTICATED
    try:
        if principal is None:
            with trio.fail_after(AUTH_TIMEOUT):
                first = await socket.receive() or ""
            document = await parse_json(first if len(first) <= MAX_AUTH else "", app.options.limits)
            secret = convert(document, wire.Auth).token
            principal = await app.core.credentials.authenticate(secret)
    except (Invalid, TooLarge, Unauthenticated, trio.TooSlowError):
        pass
    except GreenroomError:
        code = GOING_AWAY
    else:
        buffers = Buffers(app.capacity, principal)
        socket.scope["state"]["releases"].append(buffers.close)
        connection.meter_messages(buffers.grow)
        code = await _Peer(app, socket, principal, secret, buffers).run()
    with trio.move_on_after(CLOSE_TIMEOUT):
        await socket.close(code)
    with trio.move_on_after(CLOSE_TIMEOUT):
        await trio.sleep_forever()  # Quart cancels this when the client has closed too
    connection.abort()


class _Sink:
    heartbeat_interval = math.inf  # the connection has one heartbeat for all

    def __init__(
        self, outbox: trio.MemorySendChannel[bytes], catching_up: AbstractAsyncContextManager[object]
    ) -> None:
        self.catching_up = catching_up
        self._outbox = outbox
        self._held: bytes | None = None

    def offer(self, data: bytes) -> bool:
        try:
            self._outbox.send_nowait(data)
        except trio.WouldBlock:
            self._held = data
        return self._held is None

    def offer_heartbeat(self) -> None:
        pass

    async def drain(self) -> None:
        if held := self._held:
            self._held = None
            await self._outbox.send(held)


class _Peer:
    def __init__(
        self, app: "App", socket: Websocket, principal: Principal, secret: str | None, buffers: Buffers
    ) -> None:
        self._app = app
        self._limits = app.options.limits
        self._buffers = buffers
        self._core = app.core
        self._socket = socket
        self._principal = principal
        self._secret = secret
        self._methods = {
            route.path.removeprefix(f"{PREFIX}/"): route
            for route in app.routes
            if route.path.startswith(PREFIX) and route.access != "open" and not route.produces
        }
        self._outbox, self._unsent = trio.open_memory_channel[bytes](0)
        self._requests = trio.Semaphore(MAX_REQUESTS)
        self._catching_up = trio.Semaphore(MAX_CATCHING_UP)
        self._subscriptions: dict[str, trio.CancelScope] = {}
        self._watching_list = False
        self._close_code = GOING_AWAY

    async def run(self) -> int:
        """Returns the code to close with."""
        try:
            await self._converse()
        finally:
            self._app.capacity.streams.release(self._principal.tenant, len(self._subscriptions))
        return self._close_code

    async def _converse(self) -> None:
        principal, interval = self._principal, self._app.options.heartbeat_interval
        async with trio.open_nursery() as self._nursery:
            with self._core.rechecker.watching(Watch(principal, None, self._signed_out)):
                self._nursery.start_soon(self._write)
                store_id = self._core.context.database.store.id
                await self._send(
                    wire.Ready(
                        principal.tenant, principal.actor, principal.admin, int(interval * 1000), store_id
                    )
                )
                self._nursery.start_soon(self._read)
                while not self._app.closing.is_set():
                    with trio.move_on_after(interval):
                        await self._app.closing.wait()
                    with suppress(trio.WouldBlock):  # anything else being sent is a sign of life too
                        self._outbox.send_nowait(msgspec.json.encode(wire.Heartbeat()))
            self._nursery.cancel_scope.cancel()

    def _signed_out(self) -> None:
        self._close_code = UNAUTHENTICATED
        self._nursery.cancel_scope.cancel()

    async def _send(self, message: wire.ServerMessage) -> None:
        await self._outbox.send(msgspec.json.encode(message))

    async def _write(self) -> None:
        async for data in self._unsent:
            await self._socket.send(data.decode())

    async def _read(self) -> NoReturn:
        while True:
            text, call, message_id = await self._socket.receive() or "", Call(self._app), None
            try:
                document = await parse_json(text, self._limits)
                message_id = convert(document, wire.Numbered).id
                message: wire.ClientMessage = convert(document, wire.ClientMessage)  # type: ignore[arg-type]
                if self._secret is not None:
                    await self._core.credentials.authenticate(self._secret)
                call.authenticated = self._principal
                if isinstance(message, wire.Request):
                    await self._requests.acquire()
                    self._nursery.start_soon(self._answer, call, message, len(text))
                    continue
                await self._handle(call, message)
            except Unauthenticated:
                self._signed_out()
            except Exception as error:
                await self._refuse(call, message_id, error)
            self._buffers.release(len(text))

    async def _refuse(self, call: Call, message_id: wire.Id | None, error: Exception) -> int:
        status, members = call.describe(error)
        await self._outbox.send(
            msgspec.json.encode({"type": "error", "id": message_id, "status": status, "error": members})
        )
        return status

    async def _handle(self, call: Call, message: wire.ClientMessage) -> None:
        match message:
            case wire.Subscribe(id, session_id, after, store_id, runs):
                call.session_id = session_id
                self._unsubscribe(session_id)
                if len(self._subscriptions) >= (most := self._limits.subscriptions_per_socket):
                    raise Busy(
                        "too_many_subscriptions",
                        f"A socket follows at most {most:,} Sessions (limits.subscriptions_per_socket).",
                    )
                subscription = await self._core.streams.subscribe(
                    self._principal, session_id, after, store_id
                )
                self._app.capacity.streams.take(self._principal.tenant)
                self._subscriptions[session_id] = scope = trio.CancelScope()
                await self._send(wire.Response(id, {}))
                self._nursery.start_soon(self._follow, subscription, SHELL.asked(runs=runs), scope)
            case wire.Unsubscribe(id, session_id):
                self._unsubscribe(session_id)
                await self._send(wire.Response(id, {}))
            case wire.WatchSessions(id):
                await self._send(wire.Response(id, {}))
                if not self._watching_list:
                    self._watching_list = True
                    self._nursery.start_soon(self._follow_list)
            case wire.Auth():
                raise Invalid("invalid_request", "This connection is signed in already.")

    async def _answer(self, call: Call, request: wire.Request, size: int) -> None:
        route = self._methods.get(request.method)
        try:
            if route is None:
                raise NotFound(
                    "not_found", "There is no such method. They are the WebShell routes, less the prefix."
                )
            body: Any = convert(request.params, route.body)
            call.adopt_body(body)
            answer = msgspec.json.encode(wire.Response(request.id, await call.handle(route, {"body": body})))
            self._buffers.grow(0, len(answer))
            await self._outbox.send(answer)
            self._buffers.release(len(answer))
            status = route.status
        except Exception as error:
            status = await self._refuse(call, request.id, error)
        finally:
            self._requests.release()
            self._buffers.release(size)
        if route:
            self._app.record(call, route, status)

    def _unsubscribe(self, session_id: str) -> None:
        if scope := self._subscriptions.pop(session_id, None):
            self._app.capacity.streams.release(self._principal.tenant)
            scope.cancel()

    async def _follow(self, subscription: Subscription, spelling: Spelling, scope: trio.CancelScope) -> None:
        streams, session_id = self._core.streams, subscription.session_id
        sink = _Sink(self._outbox, self._catching_up)
        with scope:
            last: wire.ServerMessage
            try:
                ending = await streams.follow(subscription, spelling.socket, sink, spelling.read_limit)
                if ending == "expired":
                    head = await streams.head(subscription)
                    last = ShellResync(
                        session_id, head.replay_floor, head.covered_sequence, "reload_snapshot"
                    )
                else:
                    last = wire.Ended(session_id, ending)
            except GreenroomError:
                last = wire.Ended(session_id, "unavailable")
            await self._send(last)
        if self._subscriptions.get(session_id) is scope:
            self._unsubscribe(session_id)

    async def _follow_list(self) -> None:
        async def send(change: ListChange) -> None:
            changed = [shell_session(view) for view in change.changed]
            await self._send(wire.Sessions(changed, change.removed, change.reload))

        with suppress(GreenroomError):
            await self._core.session_list.follow(self._principal, send)
        self._nursery.cancel_scope.cancel()  # the client reconnects, and reloads the list
