"""One call of a route, over HTTP or the WebSocket: who makes it, and how its input is read."""

import json
import re
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import trio
from quart import Request
from werkzeug.exceptions import RequestEntityTooLarge

from greenroom_actors.access.principal import Principal
from greenroom_actors.core import Core
from greenroom_storage.errors import Invalid, TooLarge
from greenroom_storage.values import clean_json

from .errors import HttpError
from .server import Connection

if TYPE_CHECKING:
    from .app import App

T = TypeVar("T")

BODY_TIMEOUT = 60.0
PARSE_IN_THREAD = 64 * 2**10


@dataclass
class Call:
    app: "App"
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    headers: dict[str, str] = field(default_factory=dict)  # for the response
    authenticated: Principal | None = None
    http: Request | None = None  # None over the WebSocket
    _body: bytes | None = None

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

    def mark_replay(self, replayed: bool) -> None:
        self.headers["X-Qwen-Idempotent-Replay"] = "true" if replayed else "false"

    async def read_body(self, limit: int) -> bytes:
        if self._body is None:
            self._body = await _read_body(self.request, limit)
        return self._body


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = TooLarge("payload_too_large", f"The request body must be at most {limit:,} bytes.")
    if (request.content_length or 0) > limit:
        raise too_large
    body = bytearray()
    with trio.move_on_after(BODY_TIMEOUT):
        try:
            async for piece in request.body:
                body += piece
                if len(body) > limit:
                    raise too_large
        except RequestEntityTooLarge:
            raise too_large from None
        return bytes(body)
    raise HttpError(
        408, "request_timeout", f"The request body did not arrive within {BODY_TIMEOUT:.0f} seconds."
    )


async def parse_json(text: bytes | str) -> Any:
    """Clean JSON. The standard parser, because msgspec refuses the lone surrogates that clients do send."""

    def parse() -> Any:
        try:
            return clean_json(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise Invalid("invalid_request", f"The body is not valid JSON: {error}.") from None

    return parse() if len(text) < PARSE_IN_THREAD else await trio.to_thread.run_sync(parse)


def convert(value: object, type: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, type, strict=strict)
    except msgspec.ValidationError as error:
        raise Invalid("invalid_request", f"{str(error)[:300]}.") from None
