"""The inventory, as one report or as a stream of progress that ends in it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
import trio
from quart import Response

from greenroom_actors.access.rechecks import Watch
from greenroom_actors.diagnostics import logger
from greenroom_storage.errors import GreenroomError

from ..call import Call
from ..routing import Router
from ..wire.common import Id
from ..wire.store import InventoryFailure, InventoryReport

MEDIA_TYPE = "application/x-ndjson"

route = Router("node")
ROUTERS = [route]


@route("GET", "/v1/admin/inventory", "admin", result=InventoryReport, produces=(MEDIA_TYPE,))
async def inventory(
    call: Call, session_id: Id | None = None, stream: bool = False
) -> InventoryReport | Response:
    """Audit all that is stored, or one Session's part of it. It only reads.

    With `stream`, lines of type `progress` come first. An answer that ends without a `report` proves nothing.
    """
    call.principal.require_admin_key()
    if not stream:
        return await call.core.inventory.check(session_id)
    await call.core.inventory.require(session_id)
    return Response(_lines(call, session_id), headers={"X-Accel-Buffering": "no"}, content_type=MEDIA_TYPE)


async def _lines(call: Call, session_id: str | None) -> AsyncGenerator[bytes]:
    revoked = trio.Event()
    try:
        with call.core.rechecker.watching(Watch(call.principal, None, revoked.set)):
            async with aclosing(call.core.inventory.run(session_id)) as steps:
                async for step in steps:
                    if revoked.is_set() or call.app.closing.is_set():
                        break
                    yield msgspec.json.encode(step) + b"\n"
    except GreenroomError as error:
        logger.warning("inventory failed", code=error.code, reason=error.message)
        yield msgspec.json.encode(InventoryFailure(error.code, error.message)) + b"\n"
