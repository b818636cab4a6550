"""Reading a Session. Reads run beside its mailbox, write nothing and wake nobody."""

from typing import Literal

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Invalid, NotFound
from greenroom_storage.queries import events, queue, resources, turns
from greenroom_storage.records.events import Entry
from greenroom_storage.records.sessions import Action, Operation, QueuedInput, Turn
from greenroom_storage.values import MAX_INTEGER

from ..access.principal import Principal
from ..paging import Counter, Page, check_limit, cut_page, decode_cursor
from ..sessions.actor import turn_not_found
from ..sessions.approvals import action_not_found
from ..sessions.context import Context
from ..sessions.feed import cursor_expired
from ..sessions.lifecycle import session_not_found
from ..sessions.queue import MAX_LENGTH
from .gate import Gate, SessionView

MAX_EVENTS = 1000

OperationStatus = Literal["running", "completed", "failed"]


class OperationView(msgspec.Struct, frozen=True):
    operation: Operation
    status: OperationStatus = "completed"
    failure_code: str | None = None


def check_event_cursor(view: SessionView, after: int) -> None:
    if not 0 <= after <= view.head.last_sequence:
        raise Invalid(
            "invalid_event_cursor",
            f"The cursor must be from 0 to this Session's last sequence, {view.head.last_sequence}. "
            "If the server was restored from a backup, reload the transcript.",
        )


class Reads:
    def __init__(self, context: Context, gate: Gate) -> None:
        self._database = context.database
        self._gate = gate

    async def events(
        self, principal: Principal, session_id: str, after: int, limit: int, *, below_floor: bool
    ) -> Page[Entry]:
        """A page may be shorter than `limit` when events are large."""
        check_limit(limit, MAX_EVENTS)
        view = await self._gate.open(principal, session_id)
        check_event_cursor(view, after)
        if after < view.head.replay_floor and not below_floor:
            raise cursor_expired(view.head.replay_floor, view.head.covered_sequence)
        entries, _ = await self._database.read(events.read, session_id, after, limit)
        last = entries[-1].last_sequence if entries else after
        return Page(entries, str(last) if last < view.head.last_sequence else None)

    async def turns(
        self, principal: Principal, session_id: str, cursor: str | None, limit: int
    ) -> Page[Turn]:
        check_limit(limit)
        await self._gate.open(principal, session_id)
        scope = ("turns", session_id)
        (before,) = decode_cursor(cursor, scope, tuple[Counter]) or (MAX_INTEGER,)
        found = await self._database.read(turns.page, session_id, before, limit + 1)
        return cut_page(found, limit, scope, lambda turn: (turn.accepted_sequence,))

    async def turn(self, principal: Principal, session_id: str, turn_id: str) -> Turn:
        await self._gate.open(principal, session_id)
        if (turn := await self._database.read(turns.get, session_id, turn_id)) is None:
            raise turn_not_found()
        return turn

    async def queue(self, principal: Principal, session_id: str) -> tuple[list[QueuedInput], bool]:
        """The input that waits, in order, and whether it is paused."""
        session = (await self._gate.open(principal, session_id)).session
        entries = await self._database.read(queue.first, session_id, MAX_LENGTH)
        return entries, session.queue_paused and bool(entries)

    async def requested_actions(
        self, principal: Principal, session_id: str, cursor: str | None, limit: int
    ) -> list[Action]:
        """There is at most one, so no cursor is ever given out."""
        check_limit(limit)
        turn = (await self._gate.open(principal, session_id)).turn
        decode_cursor(cursor, ("actions", session_id), str)
        if turn is None or turn.action_id is None:
            return []
        action = await self._database.read(turns.get_action, session_id, turn.action_id)
        return [action] if action and action.state == "requested" else []

    async def decided_actions(
        self, principal: Principal, session_id: str, turn_ids: list[str]
    ) -> list[Action]:
        await self._gate.open(principal, session_id)
        return await self._database.read(turns.decided_actions, session_id, turn_ids)

    async def action(self, principal: Principal, session_id: str, action_id: str) -> Action:
        await self._gate.open(principal, session_id)
        if (action := await self._database.read(turns.get_action, session_id, action_id)) is None:
            raise action_not_found()
        return action

    async def action_input(self, principal: Principal, session_id: str, action_id: str) -> bytes:
        """The JSON that an Action asks about, whole."""
        resource_id = (await self.action(principal, session_id, action_id)).resource_id
        found = await self._database.read(resources.by_ids, session_id, [resource_id])
        if resource_id not in found:  # collected since
            raise session_not_found()
        return found[resource_id].body

    async def operation(self, principal: Principal, session_id: str, operation_id: str) -> OperationView:
        await self._gate.open(principal, session_id, deleted_too=True)
        if (operation := await self._database.read(turns.get_operation, session_id, operation_id)) is None:
            raise NotFound("operation_not_found", "This Session has no such Operation.")
        return await self.progress(operation)

    async def progress(self, operation: Operation) -> OperationView:
        """A command is done when it commits, a cancel when its Turn ends, queued input when it starts."""
        if operation.may_wait:
            return await self._database.read(_progress_of_input, operation)
        if operation.type == "cancel" and operation.turn_id:
            turn = await self._database.read(turns.get, operation.session_id, operation.turn_id)
            if turn and not turn.finished:
                return OperationView(operation, "running")
            if turn and turn.status != "cancelled":
                return OperationView(operation, "failed", "turn_already_settled")
        return OperationView(operation)


async def _progress_of_input(tx: Transaction, operation: Operation) -> OperationView:
    assert operation.turn_id is not None
    # In this order, because an entry can become a Turn between the two.
    if await queue.size_of(tx, operation.session_id, operation.turn_id) is not None:
        return OperationView(operation, "running")
    if await turns.get(tx, operation.session_id, operation.turn_id):
        return OperationView(operation)
    return OperationView(operation, "failed", "input_withdrawn")
