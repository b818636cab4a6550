"""What every call of the client is made of."""

import uuid
from typing import Any, TypeVar

from .items import PAGE
from .transport import Transport

T = TypeVar("T")


class Calls:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def _get(self, path: str, result: type[T]) -> T:
        return await self._transport.request("GET", path, result)

    async def _page(self, path: str, result: type[T], cursor: str | None, **filters: Any) -> T:
        return await self._transport.request("GET", path, result, cursor=cursor, limit=PAGE, **filters)

    async def _command(
        self, method: str, path: str, result: type[T], body: object = None, key: str | None = None
    ) -> T:
        return await self._transport.request(method, path, result, body, key=key or uuid.uuid4().hex)
