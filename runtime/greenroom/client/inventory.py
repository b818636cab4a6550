"""An inventory can outlast any timeout, so it is read as a stream of progress that ends in the report."""

from collections.abc import Callable
from contextlib import aclosing

import msgspec

from greenroom_http.wire.store import InventoryFailure, InventoryProgress, InventoryReport

from .errors import ApiError, connection_lost
from .transport import Transport, resolve

OnProgress = Callable[[InventoryProgress], object]

_decode_lines = msgspec.json.Decoder(InventoryProgress | InventoryReport | InventoryFailure).decode_lines


async def read_inventory(
    transport: Transport, session_id: str | None, on_progress: OnProgress | None
) -> InventoryReport:
    params = {"session_id": session_id, "stream": "true"}
    async with (
        transport.open("GET", "/v1/admin/inventory", params, {}) as response,
        aclosing(transport.chunks(response)) as chunks,
    ):
        rest = b""
        async for chunk in chunks:
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            for line in _decode_lines(lines):
                if isinstance(line, InventoryReport):
                    return line
                if isinstance(line, InventoryFailure):
                    raise ApiError(503, line.code, line.message)
                if on_progress:
                    await resolve(on_progress(line))
    raise connection_lost(response.url.netloc.decode())
