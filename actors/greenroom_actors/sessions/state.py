"""A Session as its owner knows it: ahead of the disk by whatever the log still holds.

Each method changes the records and queues the matching events in one go, so they commit together.
"""

from collections.abc import Callable, Sequence
from typing import Any

import trio
from msgspec.structs import replace

from greenroom_storage.committer import Append, Step
from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import sessions, turns
from greenroom_storage.records.events import Entry, Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.sessions import Action, ActionState, Session, Turn, TurnStatus
from greenroom_storage.values import now_ms

from ..journal import owner
from ..projection.ids import input_item_id
from .context import Context
from .feed import Batch, Feed
from .log import Log
from .usage import Tokens, duration_of, ending_data

INTERRUPTED = {
    "code": "turn_interrupted",
    "message": "The server stopped during this Turn. Its output so far is kept; send a new message to go on.",
}


class SessionState:
    def __init__(
        self,
        context: Context,
        feed: Feed,
        session: Session,
        head: Head | None = None,
        turn: Turn | None = None,
        action: Action | None = None,
        journal_hold: owner.Hold | None = None,
    ) -> None:
        """Without a `head` the Session is new, and exists once something is committed."""
        self.context = context
        self.session = session
        self.turn = turn  # the latest
        self.action = action  # the one that waits for an answer
        self.journal_hold = journal_hold
        self._taking_journal = trio.Lock()
        self.log = Log(head or Head(session.id, 1), context.committer, self._committed, new=head is None)
        self.on_events: Callable[[Sequence[Entry]], None] = lambda entries: None
        self._feed = feed
        feed.advance(self.log.last_sequence, deleted=session.status == "deleted")

    @classmethod
    async def load(cls, context: Context, feed: Feed, claim: Step) -> "SessionState | None":
        """Become the owner by `claim`. None if there is no such Session. Its Turn may be unfinished."""
        loaded = await context.database.write(_load, feed.session_id, claim)
        return cls(context, feed, *loaded) if loaded else None

    @property
    def active_turn(self) -> Turn | None:
        return self.turn if self.turn and not self.turn.finished else None

    async def hold_journal(self) -> owner.Hold:
        """Take the journal, if this Turn has not yet. The Turn's end releases it."""
        async with self._taking_journal:
            if self.journal_hold is None:
                self.journal_hold = await self.context.database.write(
                    owner.take, self.session, self.log.head.epoch
                )
            return self.journal_hold

    def change_session(self, **fields: Any) -> None:
        self.session = replace(self.session, updated_at=now_ms(), **fields)
        self.log.save(self.session)

    def change_turn(self, **fields: Any) -> Turn:
        assert self.turn is not None
        self.turn = replace(self.turn, **fields)
        self.log.save(self.turn)
        return self.turn

    def add_usage(self, tokens: Tokens) -> None:
        assert self.active_turn is not None
        self.change_turn(**tokens.added_to(self.active_turn))
        self.change_session(**tokens.added_to(self.session))

    def change_queue(self, data: dict[str, str], *, paused: bool, length: int = 0, size: int = 0) -> int:
        """Announce a change that adds `length` and `size`; returns its sequence."""
        length, size = self.session.queue_length + length, self.session.queue_size + size
        paused = paused and length > 0
        self.change_session(queue_length=length, queue_size=size, queue_paused=paused)
        self.log.move_head(queued=length > 0 and not paused)
        return self.log.announce("queue.updated", {**data, "length": length, "paused": paused})

    def begin_turn(self, turn_id: str, actor: str, texts: list[str]) -> Turn:
        blocks = [{"type": "text", "text": text} for text in texts]
        data = {"turnId": turn_id, "itemId": input_item_id(turn_id), "input": blocks}
        sequence = self.log.emit("turn.accepted", turn_id, data, size=sum(map(len, texts)))
        self.log.emit("turn.started", turn_id, {"turnId": turn_id})
        self.log.move_head(active_sequence=sequence)
        self.turn = Turn(self.session.id, turn_id, actor, "running", sequence, now_ms())
        self.log.save(self.turn)
        self.change_session(latest_turn_id=turn_id)
        return self.turn

    def end_turn(self, status: TurnStatus, data: dict[str, Any]) -> None:
        """The one place that writes a Turn's terminal event. A requested cancel beats any other ending."""
        assert self.active_turn is not None
        if self.active_turn.status == "cancelling":
            status, data = "cancelled", {"stopReason": "cancelled"}
        if self.action:
            self.close_action("cancelled")
        turn = self.change_turn(status=status, completed_at=now_ms(), error_code=data.get("code"))
        self.log.emit(f"turn.{status}", turn.id, data | ending_data(turn))
        self.log.move_head(active_sequence=None)
        if hold := self.journal_hold:
            self.journal_hold = None
            self.log.run_step(lambda tx: owner.release(tx, hold, turn.id, status))
        self.change_session(duration_ms=self.session.duration_ms + duration_of(turn))
        if status != "completed" and self.log.head.queued:
            self.change_queue({"change": "paused", "reason": f"turn_{status}"}, paused=True)

    def suspend_turn(self) -> None:
        """Leave the Turn and its open Action to the next owner. That is no crash, so it is not counted."""
        assert self.active_turn is not None
        self.change_turn(resumes_left=self.active_turn.resumes_left + 1)
        if hold := self.journal_hold:
            self.journal_hold = None
            self.log.run_step(lambda tx: owner.suspend(tx, hold))

    def interrupt_turn(self) -> None:
        self.end_turn("failed", INTERRUPTED)

    def open_action(self, action: Action) -> None:
        self.action = action
        self._record_action(action)

    def close_action(self, state: ActionState, **fields: Any) -> Action:
        assert self.action is not None
        action, self.action = replace(self.action, state=state, **fields), None
        self._record_action(action)
        return action

    def _record_action(self, action: Action) -> None:
        self.log.save(action)
        self.log.emit("action.updated", None, {"actionId": action.id, "state": action.state})
        self.change_turn(action_id=self.action and self.action.id)
        if hold := self.journal_hold:
            change = {"actionId": action.id, "state": action.state, "inputResourceId": action.resource_id}
            events = [
                ("action.changed", change | {"optionId": action.option_id, "decidedBy": action.decided_by})
            ]
            command_id = f"{action.id}:{action.state}"
            self.log.run_step(lambda tx: owner.append(tx, hold.writer, "changeAction", command_id, events))

    def _committed(self, append: Append) -> None:
        if append.entries:
            last = append.entries[-1]
            deleted = isinstance(last, Event) and last.type == "session.deleted"
            self._feed.publish(Batch(self.session.id, append.entries, append.size), deleted=deleted)
            self.on_events(append.entries)
        if not append.records:
            return
        if changed := [record for record in append.records if isinstance(record, Session | Turn)]:
            latest = {record.id: record for record in changed if isinstance(record, Turn)}
            turns_changed: list[Turn | None] = [*latest.values()] or [None]
            for listener in self.context.listeners:
                for turn in turns_changed:
                    listener(self.session, turn)


async def _load(
    tx: Transaction, session_id: str, claim: Step
) -> tuple[Session, Head, Turn | None, Action | None, owner.Hold | None] | None:
    await claim(tx)
    if (summary := await sessions.get(tx, "", session_id)) is None:
        return None
    action_id = summary.turn and summary.turn.action_id
    action = await turns.get_action(tx, session_id, action_id) if action_id else None
    interrupted = summary.head.active_sequence is not None
    hold = await owner.take_over(tx, summary.session, summary.head.epoch) if interrupted else None
    return summary.session, summary.head, summary.turn, action, hold
