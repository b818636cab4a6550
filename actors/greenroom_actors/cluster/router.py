"""Takes a command to its Session's owner. A Session without one gets one by that."""

import trio
from msgspec.structs import replace

from greenroom_storage.errors import Conflict, Unavailable
from greenroom_storage.queries import cluster, turns
from greenroom_storage.queries.heads import MOVED, session_moved
from greenroom_storage.records.sessions import Operation, OperationType, Session

from ..sessions.commands import Command
from ..sessions.context import Context
from ..sessions.lifecycle import session_not_found
from ..sessions.registry import RACED, Registry
from ..usecases.inputs import check_directory
from .hints import Hints
from .inbox import Errand, Inbox
from .membership import Membership

MAX_HOPS = 4


class Router:
    def __init__(self, context: Context, registry: Registry, membership: Membership, hints: Hints) -> None:
        self._context = context
        self._registry = registry
        self._membership = membership
        self.inbox = Inbox(context.database, membership, hints, self._carry_out)

    async def ask(self, session_id: str, command: Command, draft: Session | None = None) -> None:
        membership = self._membership
        for hop in range(MAX_HOPS):
            try:
                if hop:
                    await membership.renew()  # what we knew of the nodes was wrong
                    await self._refuse_replay(command)  # a node can die between commit and verdict
                node_id = await self._choose(session_id, draft)
                if node_id == membership.node_id:
                    return await self._registry.ask_here(session_id, command, draft)
                return await self.inbox.send(node_id, Errand(session_id, command, draft))
            except Unavailable as error:
                if error.code != MOVED:
                    raise
        raise session_moved()

    async def _choose(self, session_id: str, draft: Session | None) -> str:
        membership = self._membership
        if self._registry.owns(session_id) or not (membership.peers or membership.away):
            return membership.node_id
        found = await self._context.database.read(cluster.placement, session_id)
        owner, session = found or (None, draft)
        if session is None:
            raise session_not_found()
        if owner not in (None, membership.node_id, *membership.peers):
            await membership.renew()  # to meet it
        return owner or membership.node_for(session)

    async def _carry_out(self, errand: Errand) -> None:
        """For another node, which has checked all that it could."""
        draft = errand.draft
        if draft and (workspace := self._context.catalog.own_workspaces.get(draft.workspace_id or "")):
            await trio.to_thread.run_sync(check_directory, workspace.path, draft.cwd_relative)
            if workspace.implicit and not draft.pinned_root:
                draft = replace(draft, pinned_root=str(workspace.path))
        async with self._registry.keys.hold(_key_of(errand.command) or object()):
            await self._refuse_replay(errand.command)
            await self._registry.ask_here(errand.session_id, errand.command, draft)

    async def _refuse_replay(self, command: Command) -> None:
        key = _key_of(command)
        if key and (await self._context.database.read(turns.find_operation, *key)) is not None:
            raise Conflict(RACED, "A request with this idempotency key has just been carried out.")


def _key_of(command: Command) -> tuple[str, str, OperationType, str] | None:
    operation: Operation | None = getattr(command, "operation", None)
    return (
        (operation.tenant, operation.actor, operation.type, operation.idempotency_key) if operation else None
    )
