"""One call of a route, over HTTP or the WebSocket: who makes it, what it holds, and how its body is read."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import trio
from quart import Request

from greenroom_actors.access.principal import Principal
from greenroom_actors.core import Core
from greenroom_storage.errors import TooLarge

from .capacity import SMALL, Buffers
from .connection import Connection
from .errors import HttpError, describe
from .routing import Route

if TYPE_CHECKING:
    from .app import App

BODY_TIMEOUT = 60.0


@dataclass
class Call:
    app: "App"
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    headers: dict[str, str] = field(default_factory=dict)  # for the response
    authenticated: Principal | None = None
    http: Request | None = None  # None over the WebSocket
    session_id: str | None = None  # for the log
    started: float = field(default_factory=monotonic)
    _body: bytes | None = None
    _buffers: Buffers | None = None

    @property
    def core(self) -> Core:
        return self.app.core

    @property
    def principal(self) -> Principal:
        assert self.authenticated is not None, "an open route has no principal"
        return self.authenticated

    @property
    def request(self) -> Request:
        assert self.http is not None, "this route is not offered over the WebSocket"
        return self.http

    @property
    def connection(self) -> Connection:
        connection: Connection = self.request.scope["state"]["connection"]
        return connection

    def adopt_request_id(self, offered: str | None) -> None:
        if offered and re.fullmatch(r"[!-~]{1,128}", offered):
            self.request_id = offered

    def adopt_body(self, body: object) -> None:
        self.adopt_request_id(getattr(body, "request_id", None))
        self.session_id = self.session_id or getattr(body, "session_id", None)

    def mark_replay(self, replayed: bool) -> None:
        self.headers["X-Qwen-Idempotent-Replay"] = "true" if replayed else "false"

    async def handle(self, route: Route, arguments: dict[str, Any]) -> Any:
        if route.vital:
            return await route.handler(self, **arguments)
        requests = self.app.capacity.requests
        requests.take()
        try:
            return await route.handler(self, **arguments)
        finally:
            requests.release()

    def describe(self, error: Exception) -> tuple[int, dict[str, object]]:
        """The status and the envelope's `error` member."""
        status, members = describe(error, self.request_id, self.session_id)
        self.app.metrics.errors[str(members["code"])] += 1
        return status, members

    def hold_stream(self) -> None:
        """Count this request as one of its tenant's streams until it ends, or refuse it."""
        streams, tenant = self.app.capacity.streams, self.principal.tenant
        streams.take(tenant)
        self._at_end(partial(streams.release, tenant))

    def make_room(self, before: int, after: int) -> None:
        """For a body or an answer that grows from one size to another. It is kept until the request ends."""
        if after > SMALL:
            if self._buffers is None:
                self._buffers = Buffers(self.app.capacity, self.authenticated)
                self._at_end(self._buffers.close)
            self._buffers.grow(before, after)

    def _at_end(self, release: Callable[[], None]) -> None:
        self.request.scope["state"]["releases"].append(release)

    async def read_body(self, limit: int | None) -> bytes:
        """`limit` is the route's own, if it has one."""
        if self._body is None:
            with trio.move_on_after(BODY_TIMEOUT):
                self._body = await self._receive_body(limit)
        if self._body is None:
            message = f"The request body did not arrive within {BODY_TIMEOUT:.0f} seconds."
            raise HttpError(408, "request_timeout", message)
        return self._body

    async def _receive_body(self, own_limit: int | None) -> bytes:
        limit, body, room = own_limit or self.app.options.limits.body_bytes, bytearray(), 0

        def expect(size: int) -> None:
            nonlocal room
            if size > limit:
                setting = "" if own_limit else " (limits.body_bytes)"
                message = f"The request body must be at most {limit:,} bytes{setting}."
                raise TooLarge("payload_too_large", message)
            if size > room:
                self.make_room(room, size)
                room = size

        expect(self.request.content_length or 0)
        self.connection.read_on()
        async for piece in self.request.body:
            expect(len(body) + len(piece))
            body += piece
        return bytes(body)
