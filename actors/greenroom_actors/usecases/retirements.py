"""The administrator's view of deleted Sessions that still take up space, in all tenants."""

import msgspec
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import NotFound
from greenroom_storage.queries import journal, leases, retirements
from greenroom_storage.records.journal import RecoveryBlock
from greenroom_storage.records.retention import Blocker, Retirement

from ..access.principal import Principal
from ..paging import Counter, Page, check_limit, cut_page, decode_cursor
from ..retention import holds
from ..retention.service import Retention
from ..sessions.context import Context


class RetirementView(msgspec.Struct, frozen=True):
    retirement: Retirement
    grace_ends_at: int
    blockers: list[Blocker]
    recovery_status: RecoveryBlock | None
    recovery_detail_code: str | None


class Retirements:
    def __init__(self, context: Context, retention: Retention) -> None:
        self._database = context.database
        self._retention = retention

    async def page(self, principal: Principal, cursor: str | None, limit: int) -> Page[RetirementView]:
        """Those not collected yet, oldest first."""
        principal.require_admin_key()
        check_limit(limit)
        after = decode_cursor(cursor, "retirements", tuple[Counter, str]) or retirements.START

        async def read(tx: Transaction) -> list[RetirementView]:
            found = await retirements.page(tx, "pending", await retirements.now(tx), after, limit + 1)
            return [await self._view(tx, retirement) for retirement in found]

        views = await self._database.read(read)
        return cut_page(
            views, limit, "retirements", lambda v: (v.retirement.deleted_at, v.retirement.session_id)
        )

    async def get(self, principal: Principal, session_id: str) -> RetirementView:
        async def read(tx: Transaction) -> RetirementView:
            return await self._view(tx, await _find(tx, session_id))

        principal.require_admin_key()
        return await self._database.read(read)

    async def lift_protection(self, principal: Principal, session_id: str) -> RetirementView:
        async def lift(tx: Transaction) -> RetirementView:
            await leases.lock(tx, session_id)
            retirement = replace(await _find(tx, session_id), protected=False)
            await save(tx, [retirement])
            if locked := await journal.lock_head(tx, session_id):
                await save(tx, [replace(locked.head, recovery_block=None, recovery_detail_code=None)])
            return await self._view(tx, retirement)

        principal.require_admin_key()
        view = await self._database.write(lift)
        self._retention.hurry()
        return view

    async def _view(self, tx: Transaction, retirement: Retirement) -> RetirementView:
        grace_ms = self._retention.grace_ms
        blockers = await holds.blockers(tx, retirement, await retirements.now(tx) - grace_ms)
        locked = await journal.lock_head(tx, retirement.session_id) if retirement.protected else None
        why = (locked.head.recovery_block, locked.head.recovery_detail_code) if locked else (None, None)
        return RetirementView(retirement, retirement.deleted_at + grace_ms, blockers, *why)


async def _find(tx: Transaction, session_id: str) -> Retirement:
    if (retirement := await retirements.get(tx, session_id)) is None:
        raise NotFound("retirement_not_found", "No deleted Session has this id.")
    return retirement
