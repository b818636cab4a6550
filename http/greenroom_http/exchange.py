"""One HTTP request and its response, in one task.

Quart-Trio's own ASGI handler takes three tasks and a channel. Under load each switch between them
waits a whole pass of the scheduler, and that, not the work, is most of a request's latency.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

import trio
from hypercorn.typing import ASGIReceiveEvent, ASGISendEvent, HTTPScope
from quart import Request, Response
from quart_trio import QuartTrio
from quart_trio.asgi import TrioASGIHTTPConnection

from greenroom_actors.diagnostics import logger
from greenroom_actors.supervision.signals import Signal

Send = Callable[[ASGISendEvent | None], Awaitable[None]]


class Whole(NamedTuple):
    """A response that is all there, and goes out in one write."""

    status_code: int
    headers: dict[str, str]
    body: bytes


class _Body:
    """Gives what has arrived without a task switch."""

    def __init__(self) -> None:
        self._unread: list[bytes] = []
        self._complete = False
        self._changed = Signal()

    def add(self, data: bytes, *, complete: bool) -> None:
        self._unread.append(data)
        self._complete = complete
        self._changed.notify()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._unread:
            if self._complete:
                raise StopAsyncIteration
            await self._changed.wait()
        data, self._unread = b"".join(self._unread), []
        return data


class Exchange(TrioASGIHTTPConnection):
    def __init__(
        self, quart: QuartTrio, scope: HTTPScope, answer: Callable[[Request], Awaitable[Response | Whole]]
    ) -> None:
        super().__init__(quart, scope)
        self._answer = answer
        self._body = _Body()
        self._cancel_scope = trio.CancelScope()

    async def receive(self, event: ASGIReceiveEvent) -> None:
        """Called by the connection's reader. A disconnect cancels the handler, wherever it is."""
        if event["type"] == "http.request":
            self._body.add(event["body"], complete=not event["more_body"])
        else:
            self._cancel_scope.cancel()

    async def run(self, send: Send) -> None:
        state: dict[str, Any] = self.scope["state"]
        state["releases"] = []  # run here, since a response outlives its handler
        try:
            with self._cancel_scope:
                request = self._create_request_from_scope(send)
                request.body = self._body  # type: ignore[assignment]
                if isinstance(response := await self._answer(request), Whole):
                    state["connection"].join_next_writes()
                    await _send_whole(send, response)
                else:
                    await self._send_response(send, response)
        except Exception:
            logger.exception("response failed")
        finally:
            for release in state["releases"]:
                release()
        await send(None)


async def _send_whole(send: Send, response: Whole) -> None:
    headers = [(name.lower().encode(), value.encode()) for name, value in response.headers.items()]
    headers.append((b"content-length", b"%d" % len(response.body)))
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": headers, "trailers": False}
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": False})
