"""Server-sent events. Quart sends the headers and the end; the frames go straight to the connection."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, nullcontext

import msgspec
import trio
from quart import Response

from greenroom_actors.diagnostics import logger
from greenroom_actors.usecases.streams import Subscription
from greenroom_storage.errors import GreenroomError

from .call import Call
from .connection import Connection
from .encoders import Spelling
from .wire.public import RESYNC, Resync
from .wire.webshell import ShellResync

MEDIA_TYPE = "text/event-stream"
LAST_WORDS_TIMEOUT = 1.0

_HEADERS = {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}


class _Sink:
    catching_up: AbstractAsyncContextManager[object] = nullcontext()

    def __init__(self, connection: Connection, chunked: bool, heartbeat_interval: float) -> None:
        self.heartbeat_interval = heartbeat_interval
        self._connection = connection
        self._chunked = chunked
        self._rest: memoryview | None = None

    def offer(self, data: bytes) -> bool:
        self._rest = self._connection.write_nowait(
            b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data
        )
        return self._rest is None

    def offer_heartbeat(self) -> None:
        self.offer(b":keepalive\n\n")

    async def drain(self) -> None:
        if rest := self._rest:
            self._rest = None
            await self._connection.write(rest)


def stream(
    call: Call, subscription: Subscription, spelling: Spelling, resync: type[Resync] | type[ShellResync]
) -> Response:
    if call.request.method == "HEAD":
        return Response(b"", headers=_HEADERS, content_type=MEDIA_TYPE)
    call.hold_stream()
    streams, connection = call.core.streams, call.connection
    # Proxies such as nginx speak HTTP/1.0 by default, which has no chunks.
    sink = _Sink(connection, call.request.http_version != "1.0", call.app.options.heartbeat_interval)

    async def body() -> AsyncGenerator[bytes]:
        sink.offer_heartbeat()  # some proxies hold the headers back until a body starts
        try:
            ending = await streams.follow(subscription, spelling.sse, sink, spelling.read_limit)
            with trio.move_on_after(LAST_WORDS_TIMEOUT):
                await sink.drain()
            if ending == "expired":
                head = await streams.head(subscription)
                frame = resync(head.session_id, head.replay_floor, head.covered_sequence, "reload_snapshot")
                yield b"event:%b\ndata:%b\n\n" % (RESYNC.encode(), msgspec.json.encode(frame))
        except GreenroomError as error:
            where = {"request_id": call.request_id, "session": subscription.session_id}
            logger.warning("stream failed", code=error.code, reason=error.message, **where)
            connection.abort()

    return Response(body(), headers=_HEADERS, content_type=MEDIA_TYPE)
