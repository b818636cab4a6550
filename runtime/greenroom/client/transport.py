"""Requests and their retries, and the few operations that differ between blocking and async."""

import random
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import anyio
import anyio.to_thread
import httpx
import msgspec

from greenroom_http.wire.store import STORE_HEADER
from greenroom_storage.errors import GreenroomError
from greenroom_storage.values import clean_json

from .address import locator
from .errors import PASSING, ApiError, connection_lost, not_running, passing

T = TypeVar("T")

TIMEOUT = 60.0
PATIENCE = 30.0
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
RETRY_AFTER = 1.0  # what the server asks for with a 429 or a 503


class Options(TypedDict, total=False):
    data_dir: Path | str | None
    timeout: float
    patience: float
    on_outage: Callable[[GreenroomError | None], object]


class Transport(ABC):
    def __init__(self, url: str | None, api_key: str | None, options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"The client takes no argument {min(unknown)!r}.")
        self.locate = locator(url, api_key, options.get("data_dir"))
        self.timeout = options.get("timeout", TIMEOUT)
        self.patience = options.get("patience", PATIENCE)
        self._on_outage = options.get("on_outage", lambda error: None)
        self._reached = self._in_outage = False
        self.store_id: str | None = None  # of the latest answer

    async def request(
        self,
        method: str,
        path: str,
        result: type[T],
        body: object = None,
        *,
        key: str | None = None,
        slow: bool = False,
        **params: Any,
    ) -> T:
        """A request that may have taken effect is sent again only if `key` or its method makes that safe.

        A `slow` one waits for its answer however long that takes, and the wait uses up no patience, so it
        outlasts several of a proxy's timeouts.
        """
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        content = None if body is None else msgspec.json.encode(clean_json(msgspec.to_builtins(body)))
        backoff = Backoff(self)
        while True:
            began = time.monotonic()
            try:
                async with self.open(method, path, params, headers, content, slow=slow) as response:
                    return _decode(response, await self._read(response), result)
            except GreenroomError as error:
                if not (key or method in ("GET", "PUT") or error.code == "server_not_running"):
                    raise
                if slow and error.code != "server_not_running":
                    backoff.extend(time.monotonic() - began)
                await backoff.pause(error)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any],
        headers: Mapping[str, str],
        content: bytes | None = None,
        *,
        slow: bool = False,
    ) -> AsyncIterator[httpx.Response]:
        """One attempt. Gives a successful response with its body unread."""
        address = self.locate()
        request = httpx.Request(
            method,
            address.url + path,
            params=clean_json({name: value for name, value in params.items() if value is not None}),
            headers={"Accept-Encoding": "identity", **address.headers, **headers},
            content=content,
            extensions={
                "timeout": httpx.Timeout(self.timeout, read=None if slow else self.timeout).as_dict()
            },
        )
        try:
            response = await self._send(request)
            try:
                if response.status_code not in PASSING:
                    self.reached()
                self.store_id = response.headers.get(STORE_HEADER, self.store_id)
                if not response.is_success:
                    raise ApiError.from_body(address.url, response.status_code, await self._read(response))
                yield response
            finally:
                await self._release(response)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise not_running(address.url, _reason(error)) from error
        except httpx.TransportError as error:
            raise connection_lost(address.url, str(error).rstrip(".") or type(error).__name__) from error

    def reached(self) -> None:
        self._reached = True
        if self._in_outage:
            self._in_outage = False
            self._on_outage(None)

    def may_wait_for(self, error: GreenroomError) -> bool:
        """A server that was never there is a mistake to report at once, not an outage to sit out."""
        if not passing(error) or (error.code == "server_not_running" and not self._reached):
            return False
        if not self._in_outage:
            self._in_outage = True
            self._on_outage(error)
        return True

    def _http_options(self) -> dict[str, Any]:
        # A proxy named in the environment would read a plain request's key. Certificates load slowly.
        plain = self.locate().url.startswith("http:")
        return {
            "trust_env": not plain,
            "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else ssl.create_default_context(),
            "limits": httpx.Limits(max_connections=None, keepalive_expiry=2),  # the server's is 5 seconds
        }

    async def _read(self, response: httpx.Response) -> bytes:
        async with aclosing(self.chunks(response)) as chunks:
            return b"".join([chunk async for chunk in chunks])

    @abstractmethod
    def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, function: Callable[..., T], *args: Any, abandon: bool = False) -> T:
        """Call something that blocks. A cancelled caller waits for it, unless it may `abandon` it."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def _send(self, request: httpx.Request) -> httpx.Response: ...

    @abstractmethod
    async def _release(self, response: httpx.Response) -> None: ...


class Backoff:
    """The pauses of one run of failures. They grow, and add up to the client's patience."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reset()

    def reset(self) -> None:
        self._next = FIRST_PAUSE
        self._deadline: float | None = None

    def extend(self, seconds: float) -> None:
        self._deadline = self._deadline and self._deadline + seconds

    async def pause(self, error: GreenroomError) -> None:
        """Wait before the next attempt, or raise `error` if there is to be none."""
        if not self._transport.may_wait_for(error):
            raise error
        await self.wait(error)

    async def wait(self, error: GreenroomError) -> None:
        """As `pause`, for an error that the caller knows to be passing."""
        self._deadline = self._deadline or time.monotonic() + self._transport.patience
        if (left := self._deadline - time.monotonic()) <= 0:
            raise error
        asked = RETRY_AFTER if error.details.get("retryable") else 0
        await self._transport.sleep(min(left, max(asked, self._next * random.uniform(0.5, 1))))
        self._next = min(2 * self._next, LONGEST_PAUSE)


class AsyncTransport(Transport):
    """For Trio and asyncio."""

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._http_options())

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        async for chunk in response.aiter_raw():
            yield chunk

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any, abandon: bool = False) -> T:
        # What may be abandoned may also wait for ever, so it must not use up the program's few threads.
        limiter = anyio.CapacityLimiter(1) if abandon else None
        return await anyio.to_thread.run_sync(function, *args, abandon_on_cancel=abandon, limiter=limiter)

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return await self._http.send(request, stream=True)

    async def _release(self, response: httpx.Response) -> None:
        await response.aclose()


class BlockingTransport(Transport):
    """Its coroutines never suspend."""

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(**self._http_options())

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        for chunk in response.iter_raw():
            yield chunk

    async def sleep(self, seconds: float) -> None:
        await self.offload(time.sleep, seconds)

    async def offload(self, function: Callable[..., T], *args: Any, abandon: bool = False) -> T:
        return function(*args)

    async def aclose(self) -> None:
        if "_http" in vars(self):
            self._http.close()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return self._http.send(request, stream=True)

    async def _release(self, response: httpx.Response) -> None:
        response.close()


async def resolve(result: T | Awaitable[T]) -> T:
    """What a callback returned, be it a plain function or an async one."""
    return await result if isinstance(result, Awaitable) else result


def _reason(error: BaseException | None) -> str:
    """Trio's errors say nothing themselves, and a refused certificate is at the end of their chain."""
    while error and not str(error):
        error = error.__cause__ or error.__context__
    return str(error or "timed out")


def _decode(response: httpx.Response, body: bytes, result: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=result)
    except msgspec.DecodeError as error:
        raise ApiError.from_body(str(response.url), response.status_code, body) from error
