"""The Quart application: every route goes through the same checks, in the same order."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

import msgspec
import trio
from quart import Request, Response
from quart.routing import QuartRule
from quart.wrappers import BaseRequestWebsocket
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.routing import MapAdapter

from greenroom_actors.core import Core
from greenroom_actors.diagnostics import request_logger
from greenroom_storage.errors import Invalid, NotFound
from greenroom_storage.values import clean_json

from . import websocket
from .auth import Authenticator, check_worker
from .call import Call
from .capacity import Capacity, too_many_connections
from .connection import Connection
from .documents import convert, parse_json
from .errors import RETRYABLE, HttpError
from .exchange import Exchange, Whole
from .metrics import Metrics
from .options import HttpOptions
from .origins import PREFLIGHT_HEADERS, Origins
from .routes import ROUTES
from .routing import Route
from .wire.store import STORE_HEADER

JSON = "application/json"

_ALWAYS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "private, no-store"}


class _Rule(QuartRule):
    def _compile_builder(self, append_unknown: bool = True) -> Callable[..., tuple[str, str]]:
        """We never build URLs from rules, and compiling that code would be most of a node's start."""
        return lambda *_: ("", "")


class _Quart(QuartTrio):
    url_rule_class = _Rule  # type: ignore[assignment]

    def create_url_adapter(self, request: BaseRequestWebsocket | None) -> MapAdapter | None:
        """Routes by path alone. Quart would parse the Host first, and fail on one that we must refuse."""
        if request is None:
            return None
        return self.url_map.bind("", None, None, request.scheme, request.method, request.path)


class App:
    """An ASGI application, for `server.HttpServer`."""

    def __init__(self, core: Core, options: HttpOptions, url: str) -> None:
        self.core = core
        self.options = options
        self.url = url  # where it listens
        self.base_url = (options.public_url or url).rstrip("/")
        self.routes = [route for route in ROUTES if route.access != "worker" or options.worker_key]
        self.authenticator = Authenticator(core.credentials, options.signing_key)
        self.capacity = Capacity(options.limits)
        core.context.committer.callers_wait = lambda: self.capacity.requests.total > 0
        self.metrics = Metrics(core, self.capacity)
        self.closing = trio.Event()
        self.openapi: dict[str, Any] | None = None  # built at the first request for it
        self._origins = Origins(options)
        self._quart = quart = _Quart(__name__, static_folder=None)
        # `Call.read_body` bounds bodies, and streams have no time limit.
        quart.config.update(MAX_CONTENT_LENGTH=None, RESPONSE_TIMEOUT=None)
        quart.url_map.merge_slashes = False
        for number, route in enumerate(self.routes):
            quart.add_url_rule(
                route.rule, str(number), methods=[route.method], provide_automatic_options=False
            )
        quart.add_websocket(websocket.PATH, "websocket", self._serve_websocket)
        quart.register_error_handler(HTTPException, self._refuse_websocket)
        self._urls = quart.url_map.bind("")

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """For WebSockets. Other requests go through `exchange`."""
        releases: list[Callable[[], None]] = []
        scope["state"]["releases"] = releases
        try:
            await self._quart.asgi_app(self._localize(scope), receive, send)
        finally:
            for release in releases:
                release()

    def exchange(self, scope: Any) -> Exchange:
        return Exchange(self._quart, self._localize(scope), self._answer)

    def _localize(self, scope: Any) -> Any:
        if not scope["path"].startswith("/"):  # only a forward proxy takes other targets
            scope["path"] = "/*"
        # A proxy may or may not strip the prefix, and local clients do not know it.
        if (prefix := self._origins.prefix) and f"{scope['path']}/".startswith(f"{prefix}/"):
            scope["path"] = scope["path"].removeprefix(prefix) or "/"
        return scope

    def close(self) -> None:
        """End every stream, so that the server can stop."""
        self.closing.set()
        self.core.streams.end_all()

    def record(self, call: Call, route: Route, status: int) -> None:
        """Count an answer. The log gets the route's template: a real path or query may hold a secret."""
        self.metrics.count(route, status)
        if request_logger.isEnabledFor(logging.DEBUG):
            request_logger.debug(
                "request",
                request_id=call.request_id,
                route=f"{route.method} {route.path}",
                status=status,
                ms=round((monotonic() - call.started) * 1000, 1),
                tenant=call.authenticated and call.authenticated.tenant,
                actor=call.authenticated and call.authenticated.actor,
                session=call.session_id,
            )

    async def _answer(self, request: Request) -> Response | Whole:
        try:
            number, path = self._urls.match(request.path, request.method)
        except HTTPException as error:
            return await self._unrouted(request, error)
        route, call = self.routes[int(number)], Call(self, http=request, session_id=path.get("session_id"))
        response = await self._respond(call, request, lambda: _serve(route, call, path))
        self.record(call, route, response.status_code)
        return response

    async def _serve_websocket(self) -> Response | None:
        call, socket = Call(self), websocket.current()
        call.adopt_request_id(socket.headers.get("X-Request-Id"))
        try:
            self._check_origin(call, socket)
            _refuse_surplus(call, socket.scope["state"]["connection"])
            principal = await websocket.authenticate_handshake(self, socket)
        except Exception as error:
            return _for_quart(_finish(call, _error_response(call, error)))
        await websocket.serve(self, socket, principal)
        return None

    async def _refuse_websocket(self, error: HTTPException) -> Response:
        return _for_quart(await self._unrouted(websocket.current(), error))

    async def _unrouted(self, request: BaseRequestWebsocket, error: HTTPException) -> Response | Whole:
        async def refuse() -> Response:
            if request.method == "OPTIONS" and "Origin" in request.headers:
                return Response(b"", 204, PREFLIGHT_HEADERS)
            if isinstance(error, MethodNotAllowed):
                allowed = ", ".join(sorted(error.valid_methods or ()))
                raise HttpError(405, "method_not_allowed", f"This path takes {allowed}.", {"Allow": allowed})
            raise NotFound("not_found", "There is no such route. /openapi.json lists them.")

        return await self._respond(Call(self), request, refuse)

    async def _respond(
        self, call: Call, request: BaseRequestWebsocket, handle: Callable[[], Awaitable[Response | Whole]]
    ) -> Response | Whole:
        call.adopt_request_id(request.headers.get("X-Request-Id"))
        try:
            self._check_origin(call, request)
            return _finish(call, await handle())
        except Exception as error:
            return _finish(call, _error_response(call, error))

    def _check_origin(self, call: Call, request: BaseRequestWebsocket) -> None:
        headers, local = request.headers, request.scope["server"]
        assert local is not None and local[1] is not None
        call.headers |= self._origins.check(
            headers.get("Host", ""), headers.get("Origin"), (local[0], local[1]), request.is_secure
        )


def _refuse_surplus(call: Call, connection: Connection, *, vital: bool = False) -> None:
    if connection.surplus:
        call.headers["Connection"] = "close"
        if not vital:
            raise too_many_connections()


async def _serve(route: Route, call: Call, path: Mapping[str, Any]) -> Response | Whole:
    request = call.request
    _refuse_surplus(call, call.connection, vital=route.vital)
    if route.access == "worker":
        check_worker(request, call.app.options.worker_key)
    elif route.access != "open":
        call.authenticated = await call.app.authenticator.authenticate(
            request, lambda: call.read_body(route.max_body), tickets=route.tickets
        )
        call.headers[STORE_HEADER] = call.core.context.database.store.id
    given = clean_json({**request.args.to_dict(), **path} if request.query_string else path)
    arguments = msgspec.structs.asdict(convert(given, route.parameters, strict=False))
    if route.body is bytes:
        arguments["body"] = await call.read_body(route.max_body)
    elif route.body is not None:
        if request.mimetype != JSON:
            raise HttpError(415, "unsupported_media_type", "Send the body as Content-Type: application/json.")
        document = await parse_json(await call.read_body(route.max_body), call.app.options.limits)
        arguments["body"] = convert(document, route.body)
        call.adopt_body(arguments["body"])
    if route.idempotent:
        keys = request.headers.getlist("Idempotency-Key")
        if len(keys) != 1:
            raise Invalid(
                "invalid_request", "Send one Idempotency-Key header: any text that is new for this request."
            )
        arguments["idempotency_key"] = keys[0]
    if isinstance(result := await call.handle(route, arguments), Response):
        return result
    answer = msgspec.json.encode(result)
    if not route.vital:
        call.make_room(0, len(answer))
    return Whole(route.status, {"Content-Type": JSON}, answer)


def _error_response(call: Call, error: Exception) -> Whole:
    status, members = call.describe(error)
    if isinstance(error, HttpError):
        call.headers |= error.headers
    if status == 401:
        call.headers["WWW-Authenticate"] = "Bearer"
    if status in RETRYABLE:
        call.headers["Retry-After"] = "1"
    return Whole(status, {"Content-Type": JSON}, msgspec.json.encode({"error": members}))


def _finish(call: Call, response: Response | Whole) -> Response | Whole:
    """A response's own headers win over the defaults."""
    headers = {**_ALWAYS, **call.headers, "X-Request-Id": call.request_id}
    if isinstance(response, Whole):
        return Whole(response.status_code, headers | response.headers, response.body)
    response.headers.extend(
        [(name, value) for name, value in headers.items() if name not in response.headers]
    )
    return response


def _for_quart(response: Response | Whole) -> Response:
    if isinstance(response, Whole):
        return Response(response.body, response.status_code, response.headers)
    return response
