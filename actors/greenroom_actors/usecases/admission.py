"""Commands. Each is validated, authorized, looked up as a replay, and only then given to the actor.

So a retry succeeds whatever has happened since, and an idempotency key does its work at most once.
"""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from greenroom_storage.errors import Busy, Conflict, Corrupt, Forbidden, Invalid, NotFound
from greenroom_storage.queries import turns
from greenroom_storage.records.sessions import ApprovalMode, Operation, OperationType, Session, audience_of
from greenroom_storage.values import digest_of, new_id, now_ms

from ..access.principal import Principal
from ..catalog import Agent, Workspace, stricter
from ..limits import Tally
from ..sessions import commands
from ..sessions.context import Context
from ..sessions.forking import fork
from ..sessions.lifecycle import session_not_found
from ..sessions.registry import Registry
from ..supervision.detached import Detached
from . import inputs
from .gate import Gate, SessionView
from .workspaces import Workspaces

MAX_FORKS = 8  # under way, for one actor on one node


class NewSession(msgspec.Struct, frozen=True):
    agent_id: str
    texts: list[str]
    title: str | None = None
    workspace_id: str | None = None
    cwd_relative: str = "."
    approval_mode: ApprovalMode | None = None


class NewFork(msgspec.Struct, frozen=True):
    turn_id: str | None = None  # by default, the latest that has ended
    agent_id: str | None = None
    title: str | None = None


class Admitted(msgspec.Struct, frozen=True):
    operation: Operation
    replayed: bool


class Admission:
    def __init__(self, context: Context, registry: Registry, gate: Gate, workspaces: Workspaces) -> None:
        self._context = context
        self._registry = registry
        self._gate = gate
        self._workspaces = workspaces
        self.forks = Detached()
        self._forking = Tally(MAX_FORKS, _too_many_forks)

    async def create(self, principal: Principal, key: str, new: NewSession) -> Admitted:
        inputs.check_key(key)
        if new.texts:
            inputs.check_texts(new.texts)
        title, directory = inputs.clean_title(new.title or ""), inputs.clean_directory(new.cwd_relative)
        new = msgspec.structs.replace(new, title=title, cwd_relative=directory)
        if principal.read_only or principal.only_session:
            raise Forbidden("session_operation_forbidden", "This token cannot create Sessions.")
        workspace = None
        if new.workspace_id is not None:
            workspace = await self._workspaces.for_new_session(principal, new.workspace_id)

        async def deliver(operation: Operation) -> None:
            draft = await self._draft(principal, operation, new, workspace)
            await self._registry.ask(draft.id, commands.Create(operation, new.texts), draft)

        turn_id = new_id("turn") if new.texts else None
        return await self._admit(
            principal, "create_session", key, str(uuid.uuid4()), new, deliver, turn_id=turn_id
        )

    async def fork(self, principal: Principal, session_id: str, key: str, new: NewFork) -> Admitted:
        """The Operation is the new Session's. That has the parent's Workspace, and so no other readers."""
        title = inputs.clean_title(new.title or "")
        view = await self._open(principal, session_id, key, lambda view: view.can_fork)

        async def deliver(operation: Operation) -> None:
            parent = view.session
            if parent.status == "deleted":
                raise session_not_found()
            if parent.workspace_id is not None:
                await self._workspaces.for_new_session(principal, parent.workspace_id)
            agent = self._agent(principal, new.agent_id or parent.agent_id)
            mode = stricter(parent.approval_mode, agent.approval_mode)
            alike = NewSession(
                agent.id, [], title or parent.title, parent.workspace_id, parent.cwd_relative, mode
            )
            draft = await self._draft(principal, operation, alike, None)
            draft = msgspec.structs.replace(draft, pinned_root=parent.pinned_root)
            await fork(self._context, parent, new.turn_id, draft, operation)

        async def admit() -> Admitted:
            self._forking.take(holder := f"{principal.tenant} {principal.actor}")
            try:
                fork_id, content = str(uuid.uuid4()), (session_id, new)
                return await self._admit(principal, "fork", key, fork_id, content, deliver, shield=False)
            finally:
                self._forking.release(holder)

        # A copy can outlast a proxy's patience, so only the node's stopping cuts it short.
        return await self.forks.call((principal.tenant, principal.actor, key), admit)

    def _agent(self, principal: Principal, agent_id: str) -> Agent:
        offered = {agent.id: agent for agent in self._workspaces.agents(principal)}
        if agent_id not in offered:
            names = ", ".join(offered) or "none; the administrator can add some in greenroom.toml"
            raise NotFound("agent_not_found", f"There is no agent {agent_id!r}. You can use: {names}.")
        return offered[agent_id]

    async def _draft(
        self, principal: Principal, operation: Operation, new: NewSession, workspace: Workspace | None
    ) -> Session:
        agent = self._agent(principal, new.agent_id)
        mode = new.approval_mode or agent.approval_mode
        if stricter(mode, agent.approval_mode) != mode:
            raise Invalid(
                "unsupported_approval_mode",
                f"The agent's approval mode is {agent.approval_mode!r}. A request can only make it stricter.",
            )
        if workspace and workspace.id in self._context.catalog.own_workspaces:  # or its own node checks
            await trio.to_thread.run_sync(inputs.check_directory, workspace.path, new.cwd_relative)
        return Session(
            id=operation.session_id,
            tenant=principal.tenant,
            creator=principal.actor,
            audience=audience_of(new.workspace_id, principal.actor),
            agent_id=agent.id,
            approval_mode=mode,
            created_at=operation.created_at,
            updated_at=operation.created_at,
            title=new.title,
            folded_title=(new.title or "").casefold(),
            workspace_id=new.workspace_id,
            pinned_root=str(workspace.path) if workspace and workspace.implicit else None,
            cwd_relative=new.cwd_relative,
        )

    async def submit(
        self, principal: Principal, session_id: str, key: str, texts: list[str], *, queue: bool = False
    ) -> Admitted:
        inputs.check_texts(texts)
        view = await self._open(principal, session_id, key, lambda view: view.operates)

        def command(operation: Operation) -> commands.Command:
            view.require_workspace()
            view.require_agent(self._context.catalog)
            key_id = principal.credential.key_id if principal.credential else None
            return commands.Submit(operation, texts, key_id)

        return await self._send(
            principal, view, "submit_input", key, texts, command, turn_id=new_id("turn"), may_wait=queue
        )

    async def withdraw(self, principal: Principal, session_id: str, key: str, turn_id: str) -> Admitted:
        view = await self._open(principal, session_id, key, lambda view: view.operates)
        return await self._send(
            principal, view, "withdraw_input", key, turn_id, commands.Withdraw, turn_id=turn_id
        )

    async def resume_queue(self, principal: Principal, session_id: str, key: str) -> Admitted:
        view = await self._open(principal, session_id, key, lambda view: view.operates)

        def command(operation: Operation) -> commands.Command:
            view.require_workspace()
            view.require_agent(self._context.catalog)
            return commands.ResumeQueue(operation)

        return await self._send(principal, view, "resume_queue", key, None, command)

    async def cancel(self, principal: Principal, session_id: str, key: str, turn_id: str) -> Admitted:
        view = await self._open(principal, session_id, key, lambda view: view.operates)
        return await self._send(principal, view, "cancel", key, turn_id, commands.Cancel, turn_id=turn_id)

    async def respond(
        self, principal: Principal, session_id: str, key: str, action_id: str, answer: commands.Answer
    ) -> Admitted:
        view = await self._open(principal, session_id, key, lambda view: view.can_answer, "action_forbidden")
        return await self._send(
            principal,
            view,
            "action_response",
            key,
            (action_id, answer),
            lambda operation: commands.Respond(operation, answer),
            action_id=action_id,
        )

    async def rename(self, principal: Principal, session_id: str, key: str, title: str) -> Admitted:
        if (clean := inputs.clean_title(title)) is None:
            raise Invalid("invalid_title", "A title must not be blank.")
        view = await self._open(principal, session_id, key, lambda view: view.operates)

        def command(operation: Operation) -> commands.Command:
            view.require_workspace()
            return commands.Rename(operation, clean)

        return await self._send(principal, view, "rename", key, clean, command)

    async def transition(
        self, principal: Principal, session_id: str, key: str, type: OperationType
    ) -> Admitted:
        """Close, archive, unarchive or delete."""
        view = await self._open(principal, session_id, key, lambda view: view.manages)
        return await self._send(principal, view, type, key, None, commands.Transition)

    async def rebuild(self, principal: Principal, session_id: str) -> None:
        """Project a Session's Items again from its events. It reveals nothing, so it spans tenants."""
        principal.require_admin_key()
        await self._registry.ask(session_id, commands.Rebuild())

    async def _open(
        self,
        principal: Principal,
        session_id: str,
        key: str,
        allowed: Callable[[SessionView], bool],
        code: str = "session_operation_forbidden",
    ) -> SessionView:
        inputs.check_key(key)
        view = await self._gate.open(principal, session_id, deleted_too=True)
        if allowed(view):
            return view
        if view.session.status == "deleted":
            raise session_not_found()
        raise Forbidden(code, "You may read this Session, but your role or token does not allow that.")

    async def _send(
        self,
        principal: Principal,
        view: SessionView,
        type: OperationType,
        key: str,
        content: object,
        command: Callable[[Operation], commands.Command],
        **details: Any,
    ) -> Admitted:
        session_id = view.session.id

        async def deliver(operation: Operation) -> None:
            if view.session.status == "deleted":
                raise session_not_found()
            await self._registry.ask(session_id, command(operation))

        if type in _KEYED_BY_SESSION:
            key = f"{session_id} {key}"
        return await self._admit(principal, type, key, session_id, (session_id, content), deliver, **details)

    async def _admit(
        self,
        principal: Principal,
        type: OperationType,
        key: str,
        session_id: str,
        content: object,
        deliver: Callable[[Operation], Awaitable[None]],
        *,
        shield: bool = True,
        **details: Any,
    ) -> Admitted:
        """`details` are further fields of the Operation."""
        scope = (principal.tenant, principal.actor, type, digest_of(key.encode()))  # outlives collection
        digest = digest_of(msgspec.json.encode(content))

        async def replay() -> Admitted | None:
            earlier = await self._context.database.read(turns.find_operation, *scope)
            if earlier and earlier.digest != digest:
                raise Conflict(
                    "idempotency_conflict",
                    "This idempotency key was used for another request. Use a new key.",
                )
            return Admitted(earlier, replayed=True) if earlier else None

        async with self._registry.keys.hold(scope):
            if admitted := await replay():
                return admitted
            operation = Operation(new_id("op"), *scope, digest, session_id, now_ms(), **details)
            try:
                # A client that hangs up must not free the key while its command is still under way.
                with trio.CancelScope(shield=shield):
                    await deliver(operation)
            except (Conflict, Corrupt):  # another node may have done the same key first
                if admitted := await replay():
                    return admitted
                raise
        return Admitted(operation, replayed=False)


def _too_many_forks() -> Busy:
    return Busy("too_many_forks", f"You have {MAX_FORKS} forks under way. Wait for one to finish.")


_KEYED_BY_SESSION = {"close", "archive", "unarchive", "delete", "action_response", "resume_queue"}
