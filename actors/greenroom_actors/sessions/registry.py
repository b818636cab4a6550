"""Finds a Session's actor, starts it on demand, supervises it, and forgets it when it is idle.

A Session's mailbox and feed belong to the registry, so commands and viewers survive a restart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import heads
from greenroom_storage.records.sessions import Session

from ..diagnostics import logger
from ..supervision.mailbox import Mailbox
from ..supervision.signals import KeyedLock, Signal
from ..supervision.supervisor import GaveUp, supervise
from .actor import SessionActor
from .commands import Command
from .context import Context
from .feed import Feed
from .lifecycle import session_not_found
from .materializer import Coverage
from .state import SessionState

MAILBOX_SIZE = 64
QUARANTINE = 30.0


class _Slot:
    """What a Session keeps across its actor's restarts."""

    def __init__(self, feed: Feed, draft: Session | None) -> None:
        self.feed = feed
        self.draft = draft  # a Session that is not stored yet
        self.mailbox = Mailbox[Command](MAILBOX_SIZE)
        self.coverage = Coverage()
        self.failed = False


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots: dict[str, _Slot] = {}
        self._feeds: dict[str, tuple[Feed, int]] = {}  # with the number of users
        self._nursery: trio.Nursery | None = None
        self._changed = Signal()
        self._stopping = False
        self.keys = KeyedLock()  # idempotency keys whose commands are under way
        context.post.ask = self.ask

    @property
    def actor_count(self) -> int:
        return len(self._slots)

    async def run(self) -> NoReturn:
        try:
            async with trio.open_nursery() as self._nursery:
                self._changed.notify()
                await trio.sleep_forever()
        finally:
            self._nursery = None
        raise AssertionError("unreachable")

    async def recover(self) -> None:
        """Wake the Sessions that the last run left with a Turn to end or events to project."""
        while self._nursery is None:
            await self._changed.wait()
        for session_id in await self._context.database.read(heads.unfinished):
            self._wake(session_id)

    async def stop(self) -> None:
        """Refuse new commands, end running Turns as interrupted, and wait for that to be on disk."""
        self._stopping = True
        for slot in self._slots.values():
            slot.mailbox.close()
        while any(not slot.failed for slot in self._slots.values()):
            await self._changed.wait()

    async def ask(self, session_id: str, command: Command, draft: Session | None = None) -> None:
        """Return once the command is durable, or raise its refusal. `draft` is the Session to create."""
        if self._stopping or self._nursery is None:
            raise _shutting_down()
        slot = self._wake(session_id, draft)
        if slot.failed:
            raise _session_failed()
        await slot.mailbox.post(command).wait_answer()

    def has_failed(self, session_id: str) -> bool:
        return (slot := self._slots.get(session_id)) is not None and slot.failed

    async def wait_covered(self, session_id: str, sequence: int) -> None:
        """Hurry a running actor's projection. A sleeping Session is left asleep."""
        if slot := self._slots.get(session_id):
            await slot.coverage.wait_for(sequence)

    @contextmanager
    def feed(self, session_id: str) -> Iterator[Feed]:
        """The Session's feed. Holding it starts no actor and takes no epoch."""
        feed = self._hold_feed(session_id)
        try:
            yield feed
        finally:
            self._release_feed(session_id)

    def _hold_feed(self, session_id: str) -> Feed:
        feed, users = self._feeds.get(session_id) or (Feed(session_id, self._context.database), 0)
        self._feeds[session_id] = feed, users + 1
        return feed

    def _release_feed(self, session_id: str) -> None:
        feed, users = self._feeds.pop(session_id)
        if users > 1:
            self._feeds[session_id] = feed, users - 1

    def _wake(self, session_id: str, draft: Session | None = None) -> _Slot:
        if session_id not in self._slots:
            assert self._nursery is not None
            slot = self._slots[session_id] = _Slot(self._hold_feed(session_id), draft)
            self._nursery.start_soon(self._keep, session_id, slot, name=f"session {session_id}")
        return self._slots[session_id]

    async def _keep(self, session_id: str, slot: _Slot) -> None:
        announced = False
        try:
            while True:
                try:
                    await supervise(
                        f"session {session_id}",
                        partial(self._run_actor, slot),
                        self._context.options.restarts,
                    )
                except GaveUp:
                    announced = await self._quarantine(slot, announced)
                    continue
                if not slot.mailbox:  # a command may have come while the actor was winding down
                    return
        finally:
            del self._slots[session_id]
            slot.mailbox.refuse_all(_shutting_down())
            slot.feed.trim(slot.feed.last_sequence)
            self._release_feed(session_id)
            self._changed.notify()

    async def _run_actor(self, slot: _Slot) -> None:
        draft, slot.draft = slot.draft, None
        context, feed = self._context, slot.feed
        state = SessionState(context, feed, draft) if draft else await self._claim(feed)
        if state is None:
            slot.mailbox.refuse_all(session_not_found())
        else:
            await SessionActor(state, slot.mailbox, feed, slot.coverage).run()

    async def _claim(self, feed: Feed) -> SessionState | None:
        return await SessionState.load(self._context, feed, partial(heads.claim, session_id=feed.session_id))

    async def _quarantine(self, slot: _Slot, announced: bool) -> bool:
        """Rest a Session that keeps crashing. Its viewers are told once; returns whether they have been."""
        slot.failed = True
        error = _session_failed()
        slot.mailbox.refuse_all(error)
        self._changed.notify()
        logger.error("session keeps crashing", session=slot.feed.session_id, retry_in=QUARANTINE)
        try:
            state = None if announced else await self._claim(slot.feed)
            if state and state.active_turn:
                state.interrupt_turn()
            if state and state.session.status != "deleted":
                state.log.emit("session.failed", None, {"code": error.code, "message": error.message})
                state.change_session()
                await state.log.wait_durable()
            announced = True
        except Exception:
            logger.exception("cannot record the failure", session=slot.feed.session_id)
        await trio.sleep(QUARANTINE)
        slot.failed = False
        return announced


def _shutting_down() -> Unavailable:
    return Unavailable(
        "shutting_down", "The server is shutting down. Send the request again once it is back."
    )


def _session_failed() -> Unavailable:
    return Unavailable(
        "session_failed",
        "This Session keeps crashing and is resting. The server's log says why; try again later.",
    )
