"""Input that waits for the running Turn to end. The entries stay on disk; the owner knows only their number.

An entry leaves in the commit that begins its Turn, so it starts exactly once. The commit that ends a Turn
any other way than `completed` pauses the queue: see `SessionState.end_turn`.
"""

from functools import partial
from typing import NamedTuple

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Forbidden, GreenroomError
from greenroom_storage.queries import queue, sessions
from greenroom_storage.records.sessions import QueuedInput, Summary
from greenroom_storage.values import now_ms

from ..access.principal import Principal
from ..access.rights import view_of
from ..projection.bodies import PAGE_BUDGET, input_size
from .commands import Submit
from .state import SessionState

MAX_LENGTH = 32
MAX_SIZE = PAGE_BUDGET  # so that one answer holds the whole queue

decode_texts = msgspec.json.Decoder(list[str]).decode


class Next(NamedTuple):
    entry: QueuedInput
    summary: Summary  # with the sender's grant
    key_revoked: bool


class Queue:
    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._log = state.log
        self._session_id = state.session.id

    @property
    def due(self) -> bool:
        return self._log.head.queued and not self._state.active_turn

    def add(self, command: Submit) -> None:
        session, size = self._state.session, input_size(command.texts)
        if session.queue_length >= MAX_LENGTH or session.queue_size + size > MAX_SIZE:
            raise Conflict(
                "queue_full",
                f"A queue holds {MAX_LENGTH} messages and {MAX_SIZE >> 20} MiB. Wait, or withdraw one.",
            )
        turn_id, actor = command.operation.turn_id, command.operation.actor
        assert turn_id is not None
        sequence = self._state.change_queue(
            {"change": "added", "turnId": turn_id}, paused=session.queue_paused, length=1, size=size
        )
        texts = msgspec.json.encode(command.texts)
        self._log.save(
            QueuedInput(session.id, turn_id, sequence, actor, command.key_id, now_ms(), size, texts)
        )

    async def withdraw(self, turn_id: str) -> bool:
        """False if no such entry waits."""
        await self._log.wait_durable()
        size = await self._state.context.database.read(queue.size_of, self._session_id, turn_id)
        if size is not None:
            self._remove(turn_id, size, change="withdrawn")
        return size is not None

    def resume(self) -> None:
        if self._state.session.queue_paused:
            self._state.change_queue({"change": "resumed"}, paused=False)

    def discard(self) -> None:
        session = self._state.session
        if length := session.queue_length:
            self._log.run_step(partial(queue.clear, session_id=session.id))
            self._state.change_queue(
                {"change": "discarded"}, paused=False, length=-length, size=-session.queue_size
            )

    async def peek(self) -> Next:
        await self._log.wait_durable()
        return await self._state.context.database.read(_read_next, self._session_id)

    def take(self, upcoming: Next) -> bool:
        """Whether the entry may start, which the caller must then do at once.

        If its sender has lost the right, it is dropped. If nobody could start it, the queue pauses.
        """
        entry, catalog = upcoming.entry, self._state.context.catalog
        view = view_of(Principal(self._state.session.tenant, entry.actor), upcoming.summary, catalog)
        try:
            if upcoming.key_revoked or view is None or not view.operates:
                raise Forbidden("session_operation_forbidden", "The sender is no longer an operator.")
            view.require_workspace()
            view.require_agent(catalog)
            catalog.require_here(view.session)
        except Forbidden as refusal:
            self._remove(entry.turn_id, entry.size, change="refused", reason=refusal.code)
            return False
        except GreenroomError as obstacle:
            self._state.change_queue({"change": "paused", "reason": obstacle.code}, paused=True)
            return False
        self._remove(entry.turn_id, entry.size, change="started")
        return True

    def _remove(self, turn_id: str, size: int, **data: str) -> None:
        self._log.run_step(partial(queue.remove, session_id=self._session_id, turn_id=turn_id))
        paused = self._state.session.queue_paused
        self._state.change_queue(data | {"turnId": turn_id}, paused=paused, length=-1, size=-size)


async def _read_next(tx: Transaction, session_id: str) -> Next:
    (entry,) = await queue.first(tx, session_id, 1)
    summary = await sessions.get(tx, entry.actor, session_id)
    assert summary is not None
    return Next(entry, summary, await queue.key_revoked(tx, entry))
