"""Releasing an exclusive Workspace: close and freeze its Sessions, take their inventory, and let them go.

The holder is frozen first and leaves last, so a release that is cut short keeps the Workspace
held, and the next one goes on from there.
"""

from collections.abc import Awaitable, Callable

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, GreenroomError
from greenroom_storage.queries import occupants, sessions
from greenroom_storage.records.retention import Occupant
from greenroom_storage.records.sessions import Summary

from ..access.principal import Principal
from ..inventory import Inventory
from ..retention.retirer import transition
from ..sessions import commands
from ..sessions.context import Context
from .workspaces import Workspaces

PER_READ = 100
BLOCKERS_NAMED = 3


class Holding(msgspec.Struct, frozen=True):
    workspace_id: str
    exclusive: bool
    session_id: str | None = None
    since: int | None = None
    frozen: bool = False


class Releases:
    def __init__(self, context: Context, workspaces: Workspaces, inventory: Inventory) -> None:
        self._context = context
        self._database = context.database
        self._workspaces = workspaces
        self._inventory = inventory

    async def holding(self, principal: Principal, workspace_id: str) -> Holding:
        await self._workspaces.require_owner(principal, workspace_id, principal.tenant)
        workspace = self._context.catalog.workspaces.get(workspace_id)
        exclusive = workspace is not None and workspace.exclusive
        if (holder := await self._database.read(occupants.holder, workspace_id)) is None:
            return Holding(workspace_id, exclusive)
        summary = await self._summary(holder.session_id)
        await self._workspaces.require_owner(principal, workspace_id, summary.session.tenant)
        return Holding(workspace_id, exclusive, holder.session_id, holder.since, summary.head.frozen)

    async def release(self, principal: Principal, workspace_id: str, expected: str | None) -> Holding:
        """With `expected`, a repeated request cannot release the next Session too."""
        holding = await self.holding(principal, workspace_id)
        if (holder := holding.session_id) is None:
            return holding
        if expected not in (None, holder):
            raise Conflict("holder_changed", f"The Workspace is held by the Session {holder} now.")
        for step in self._close, self._freeze, self._audit:
            await step(holder)
            await self._each_child(workspace_id, holder, step)
        await self._thaw_all(workspace_id, holder, commands.Thaw(vacate=True))
        return Holding(workspace_id, holding.exclusive)

    async def abandon(self, principal: Principal, workspace_id: str) -> Holding:
        """Thaw the Sessions of a release that did not end. They stay closed, and keep the Workspace."""
        holding = await self.holding(principal, workspace_id)
        if holding.session_id:
            await self._thaw_all(workspace_id, holding.session_id, commands.Thaw(vacate=False))
        return msgspec.structs.replace(holding, frozen=False)

    async def _close(self, session_id: str) -> None:
        if (session := (await self._summary(session_id)).session).status == "active":
            try:
                await self._context.post.ask(session_id, transition(session, "close"))
            except GreenroomError as error:
                if (await self._summary(session_id)).session.status == "active":
                    raise type(error)(error.code, f"In the Session {session_id}: {error.message}") from None

    async def _freeze(self, session_id: str) -> None:
        await self._close(session_id)  # a child may have moved in since the others were closed
        await self._context.post.ask(session_id, commands.Freeze())

    async def _audit(self, session_id: str) -> None:
        if blockers := (await self._inventory.check(session_id, settled=True)).blockers:
            named = ", ".join(f"{found.code} in {found.table}" for found in blockers[:BLOCKERS_NAMED])
            raise Conflict(
                "csi_application_inventory_blocked",
                f"The inventory is not clean ({named}), so the Session stays frozen and keeps the "
                f"Workspace. `greenroom inventory {session_id}` lists what to repair.",
            )

    async def _thaw_all(self, workspace_id: str, holder: str, thaw: commands.Thaw) -> None:
        await self._each_child(workspace_id, holder, lambda child: self._context.post.ask(child, thaw))
        await self._context.post.ask(holder, thaw)

    async def _each_child(
        self, workspace_id: str, holder: str, work: Callable[[str], Awaitable[None]]
    ) -> None:
        async def page(tx: Transaction, after: str) -> list[Occupant]:
            # The lock waits for a child that is just moving in.
            current = await occupants.lock_holder(tx, workspace_id)
            same = current is not None and current.session_id == holder
            return await occupants.page(tx, workspace_id, after, PER_READ) if same else []

        after = ""
        while found := await self._database.write(page, after):
            after = found[-1].session_id
            for occupant in found:
                if not occupant.holder:
                    await work(occupant.session_id)

    async def _summary(self, session_id: str) -> Summary:
        summary = await self._database.read(sessions.get, "", session_id)
        assert summary is not None, "a Session's tombstone stays"
        return summary
