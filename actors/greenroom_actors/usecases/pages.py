"""Pages of Items, in the caller's wire format. They are read beside the Session's mailbox, and wake nobody.

Every viewer opens with the newest page, and some poll it, so it is kept until the projection moves.
Only the reading and encoding are spared: each request still has its rights and the head checked.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import trio
from cachetools import LRUCache

from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import sessions

from ..access.principal import Principal
from ..paging import check_limit
from ..projection.pager import MAX_LIMIT, ItemPage, PageRequest, read_page
from ..sessions.context import Context
from ..sessions.registry import Registry
from ..supervision.courtesy import give_way
from .gate import Gate

CATCH_UP_WAIT = 2.0
KEPT_BYTES = 8 * 2**20
LARGEST_KEPT = KEPT_BYTES // 8
ENTRY_OVERHEAD = 1024

PageEncoder = Callable[[PageRequest, ItemPage], bytes]


class _Kept(NamedTuple):
    as_of: tuple[int, ...]
    data: bytes


class Pages:
    def __init__(self, context: Context, registry: Registry, gate: Gate) -> None:
        self._database = context.database
        self._registry = registry
        self._gate = gate
        self._newest: LRUCache[tuple[PageRequest, PageEncoder], _Kept] = LRUCache(
            KEPT_BYTES, lambda kept: len(kept.data) + ENTRY_OVERHEAD
        )

    async def read(self, principal: Principal, request: PageRequest, encoder: PageEncoder) -> bytes:
        check_limit(request.limit, MAX_LIMIT)
        if request.forward:
            request = await self._pace_export(principal, request)
        kept = self._newest.get((request, encoder))

        async def query(tx: Transaction) -> tuple[tuple[int, ...], ItemPage | bytes]:
            summary = await sessions.get(tx, principal.actor, request.session_id)
            head = self._gate.admit(principal, summary).head
            as_of = head.projection_version, head.covered_sequence
            return as_of, kept.data if kept and kept.as_of == as_of else await read_page(tx, request, head)

        as_of, page = await self._database.snapshot(query)
        if isinstance(page, bytes):
            return page
        data = encoder(request, page)
        if request.newest and len(data) <= LARGEST_KEPT:
            self._newest[request, encoder] = _Kept(as_of, data)
        return data

    async def _pace_export(self, principal: Principal, request: PageRequest) -> PageRequest:
        """Its first page must hold all that happened before it was asked for. Later ones are in no hurry."""
        if (request.cursor or "").strip():
            await give_way()
            return request
        head = (await self._gate.open(principal, request.session_id)).head
        if head.covered_sequence < head.last_sequence:
            with trio.move_on_after(CATCH_UP_WAIT):
                await self._registry.wait_covered(request.session_id, head.last_sequence)
        return msgspec.structs.replace(request, covering=head.last_sequence)
