"""One streamed request to an OpenAI-compatible chat endpoint, and what its failures mean."""

import functools
import ipaddress
import json
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec
import trio

from greenroom import GreenroomError

from .replies import Chunk, Reply

MAX_LINE = 16 * 2**20
MAX_ERROR_BODY = 64 * 2**10
MAX_DETAIL = 400
# A local model may read a long prompt for minutes before its first token.
TIMEOUT = httpx.Timeout(600, connect=10)

# No status or code says this everywhere. These are OpenAI's and vLLM's words, llama.cpp's and DashScope's.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|prompt) length|range of input length"
    r"|(prompt|input) (is )?too long",
    re.IGNORECASE,
)
# OpenAI's 429 for one request above the limit for a whole minute, which no wait would help.
_OVER_RATE = re.compile("request too large", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_found|model.{0,200}(not found|not exist)", re.IGNORECASE)
_REFUSALS = ("invalid_request_error", "data_inspection_failed")  # the second is DashScope's content filter
# DashScope's words, and Azure's.
_FILTERED = re.compile("data_?inspection_?failed|content management policy", re.IGNORECASE)


class Transient(Exception):
    """Worth another try, after `wait` seconds if the endpoint named a time."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class Overflow(Exception):
    """The request does not fit the model's context."""


class Filtered(Exception):
    """The endpoint's content filter stopped the request, or its answer."""


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    key: str | None = field(repr=False)
    key_variable: str | None  # where the key came from

    async def client(self) -> httpx.AsyncClient:
        tls = await trio.to_thread.run_sync(_tls) if self.base_url.startswith("https:") else _no_tls()
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        headers |= {"Authorization": f"Bearer {self.key}"} if self.key else {}
        proxies = not is_local(self.base_url)
        return httpx.AsyncClient(headers=headers, verify=tls, timeout=TIMEOUT, trust_env=proxies)

    async def complete(self, client: httpx.AsyncClient, request: dict[str, Any], reply: Reply) -> None:
        """Stream the answer to `request` into `reply`."""
        url = httpx.URL(self.base_url)
        url = url.copy_with(path=f"{url.path.rstrip('/')}/chat/completions")
        try:
            async with (
                client.stream("POST", url, content=msgspec.json.encode(request)) as response,
                aclosing(response.aiter_bytes()) as body,  # type: ignore[type-var]
            ):
                if not response.is_success:
                    wait = _seconds(response.headers.get("Retry-After", ""))
                    raise self._failure(response.status_code, await _start_of(body), request["model"], wait)
                if "text/event-stream" not in response.headers.get("Content-Type", ""):
                    raise _unreadable("it is no event stream. Check that base_url is the API's, as in …/v1")
                await self._read(body, request["model"], reply)
        except httpx.RequestError as error:
            cause = self._quote(str(error) or type(error).__name__)
            raise Transient(f"The connection to the model endpoint failed ({cause}).") from None

    async def _read(self, body: AsyncIterator[bytes], model: str, reply: Reply) -> None:
        pending = bytearray()
        async for piece in body:
            # By bytes, since text may hold U+2028 and its kind, which end no line here.
            first, *rest = piece.split(b"\n")
            pending += first
            if len(pending) > MAX_LINE:
                raise _unreadable("a line of it has over 16 MiB")
            for following in rest:
                line, pending = pending.decode(errors="replace"), bytearray(following)
                name, _, data = line.partition(":")
                if name == "error":  # llama.cpp's older builds
                    name, data = "data", f'{{"error": {data}}}'
                if name != "data" or not (data := data.strip()):
                    continue
                if data == "[DONE]":
                    if not (reply.finish_reason or reply.size):
                        raise Transient("The model's reply was empty.")
                    return
                if (chunk := _parse(data)).error:
                    raise self._failure(_status_of(chunk.error), data, model)
                await reply.add(chunk)
        if reply.finish_reason is None:
            raise Transient("The model's reply broke off.")

    def _failure(self, status: int, body: str, model: str, wait: float | None = None) -> Exception:
        detail = self._quote(_message_in(body))
        answered = f"answered {status}: {detail}." if detail else f"answered {status}."
        if status == 401:  # its text may quote a part of the key
            return GreenroomError(
                "model_key_refused", f"The model endpoint answered 401. {self._key_advice()}"
            )
        if status == 403:
            return GreenroomError("model_key_refused", f"The model endpoint {answered} {self._key_advice()}")
        if status == 400 and _FILTERED.search(body):
            return Filtered(f"The model endpoint {answered}")
        if status == 413 or (_OVER_RATE if status == 429 else _OVERFLOW).search(body):
            return Overflow(f"The model endpoint {answered}")
        if status in (408, 429) or status >= 500:
            return Transient(f"The model endpoint {answered}", wait)
        if status == 404 or _NO_MODEL.search(body):
            return GreenroomError(
                "model_not_found",
                f"The endpoint has no model {model!r}, or base_url is wrong. It {answered}",
            )
        return GreenroomError("model_request_refused", f"The model endpoint {answered}")

    def _key_advice(self) -> str:
        if self.key:
            return f"It refuses the key in {self.key_variable}."
        return "No key was sent. Put it in a variable, and name that in the agent's api_key_env."

    def _quote(self, text: str) -> str:
        """Fit for viewers, who may know neither the key nor what is in the URL's query."""
        for secret in filter(None, (self.key, urlsplit(self.base_url).query)):
            text = text.replace(secret, "[hidden]")
        return " ".join(text.split())[:MAX_DETAIL].rstrip(".")


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@functools.cache
def _no_tls() -> ssl.SSLContext:
    """Trusts nobody, and so spares a plain HTTP client the loading of certificates."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _parse(data: str) -> Chunk:
    try:
        return msgspec.convert(json.loads(data), Chunk)  # `json` takes half a surrogate pair
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise _unreadable("an event of it is no chat completion chunk") from None


def _unreadable(reason: str) -> GreenroomError:
    return GreenroomError("model_reply_unreadable", f"The model endpoint's reply cannot be read: {reason}.")


async def _start_of(body: AsyncIterator[bytes]) -> str:
    data = b""
    while len(data) < MAX_ERROR_BODY and (piece := await anext(body, None)):
        data += piece
    return data.decode(errors="replace")


def _message_in(body: str) -> str:
    try:
        value = json.loads(body.removeprefix("data:"))  # DashScope frames even a refusal as an event
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith("<") else body
    while isinstance(value, dict):
        value = value.get("error") or value.get("message") or value.get("detail") or ""
    return str(value)


def _status_of(error: object) -> int:
    """For an error within a stream. vLLM and llama.cpp give a status as its code."""
    fields = error if isinstance(error, dict) else {}
    if isinstance(code := fields.get("code"), int) and 400 <= code < 600:
        return code
    return 400 if fields.get("type") in _REFUSALS else 500


def _seconds(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) else None
