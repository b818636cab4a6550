"""Finds a Session's actor, starts it on demand, supervises it, and forgets it when it is idle.

A Session's mailbox and feed belong to the registry, so commands and viewers survive a restart.
On a shared database the node owns a Session from its actor's start until the registry forgets it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import trio
from msgspec.structs import replace

from greenroom_storage.committer import FENCED
from greenroom_storage.errors import GreenroomError, Unavailable
from greenroom_storage.queries import heads
from greenroom_storage.records.sessions import Session

from ..diagnostics import logger
from ..supervision.mailbox import Mailbox
from ..supervision.signals import KeyedLock, Signal
from ..supervision.supervisor import GaveUp, disk_is_full, supervise
from .actor import SessionActor
from .commands import Command
from .context import Ask, Context
from .feed import Feed
from .lifecycle import session_not_found
from .materializer import Coverage
from .state import SessionState

MAILBOX_SIZE = 64
QUARANTINE = 30.0
OUTAGE_PAUSE = 0.25
COVERAGE_POLL = 0.05
SHUTTING_DOWN = "shutting_down"
RACED = "idempotency_raced"  # another node has just carried out a command with the same key


class ActorStatistics(NamedTuple):
    id: str
    mailbox_depth: int
    projection_lag: int  # in events
    running_turn: str | None
    failed: bool


class _Slot:
    """What a Session keeps across its actor's restarts."""

    def __init__(self, feed: Feed, draft: Session | None) -> None:
        self.feed = feed
        self.draft = draft  # a Session that is not stored yet
        self.mailbox = Mailbox[Command](MAILBOX_SIZE)
        self.coverage = Coverage()
        self.failed = False
        self.state: SessionState | None = None  # while we own the Session
        self.scope = trio.CancelScope()


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots: dict[str, _Slot] = {}
        self._feeds: dict[str, tuple[Feed, int]] = {}  # with the number of users
        self._nursery: trio.Nursery | None = None
        self._changed = Signal()
        self._stopping = False
        self.keys = KeyedLock()  # idempotency keys whose commands are under way
        self.leased = True
        self._node_id = context.database.link.node_id if context.database.link else None
        self.route: Ask = self.ask_here
        self.on_events: Callable[[str], None] = lambda session_id: None
        context.post.ask, context.post.feed = self.ask, self.feed

    @property
    def actor_count(self) -> int:
        return len(self._slots)

    def statistics(self) -> list[ActorStatistics]:
        return [
            ActorStatistics(
                session_id,
                len(slot.mailbox),
                max(slot.feed.last_sequence - slot.coverage.covered, 0),
                slot.state.active_turn.id if slot.state and slot.state.active_turn else None,
                slot.failed,
            )
            for session_id, slot in self._slots.items()
        ]

    async def run(self) -> NoReturn:
        try:
            async with trio.open_nursery() as self._nursery:
                self._changed.notify()
                await trio.sleep_forever()
        finally:
            self._nursery = None
        raise AssertionError("unreachable")

    async def wait_running(self) -> None:
        while self._nursery is None:
            await self._changed.wait()

    async def recover(self) -> None:
        """On a database of our own: wake the Sessions that the last run left with work to do."""
        for session_id in await self._context.database.read(heads.unfinished):
            self.wake(session_id)

    def set_leased(self, leased: bool) -> None:
        """Without a lease every actor stops where it is, since its Session may have a new owner."""
        self.leased = leased
        if not leased:
            for slot in self._slots.values():
                slot.scope.cancel()
                slot.mailbox.refuse_all(lease_lost())
        self._changed.notify()

    async def stop(self) -> None:
        """Refuse new commands, suspend or end running Turns, and wait for that to be on disk."""
        self._stopping = True
        for slot in self._slots.values():
            slot.mailbox.close()
        self._changed.notify()
        while any(not slot.failed for slot in self._slots.values()):
            await self._changed.wait()

    async def ask(self, session_id: str, command: Command, draft: Session | None = None) -> None:
        """Return once the command is durable, or raise its refusal. `draft` is the Session to create."""
        await self.route(session_id, command, draft)

    async def ask_here(self, session_id: str, command: Command, draft: Session | None = None) -> None:
        """As `ask`, but refused if another node owns the Session."""
        if self._stopping or self._nursery is None:
            raise _shutting_down()
        if not self.leased:
            raise lease_lost()
        slot = self.wake(session_id, draft)
        if slot.failed:
            raise _session_failed()
        await slot.mailbox.post(command).wait_answer()

    def owns(self, session_id: str) -> bool:
        return (slot := self._slots.get(session_id)) is not None and slot.state is not None

    def watched(self) -> list[str]:
        return [*self._feeds]

    def followed(self, session_id: str) -> Feed | None:
        """The feed of a Session that is watched here, unless our own actor writes to it."""
        return self._feeds[session_id][0] if session_id in self._feeds and not self.owns(session_id) else None

    def has_failed(self, session_id: str) -> bool:
        return (slot := self._slots.get(session_id)) is not None and slot.failed

    async def wait_covered(self, session_id: str, sequence: int) -> None:
        """Hurry a running actor's projection. A sleeping Session is left asleep."""
        if self._node_id is None or self.owns(session_id):
            if slot := self._slots.get(session_id):
                await slot.coverage.wait_for(sequence)
            return
        while True:
            if (await self._context.database.read(heads.get, session_id)).covered_sequence >= sequence:
                return
            await trio.sleep(COVERAGE_POLL)  # its owner is at it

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

    def wake(self, session_id: str, draft: Session | None = None) -> _Slot:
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
                        partial(self._hold, slot),
                        self._context.options.restarts,
                    )
                except GaveUp:
                    announced = await self._quarantine(slot, announced)
                    continue
                await self._release(session_id)
                if not slot.mailbox:  # a command may have come while the actor was winding down
                    return
        finally:
            del self._slots[session_id]
            slot.mailbox.refuse_all(_shutting_down())
            slot.feed.trim(slot.feed.last_sequence)
            self._release_feed(session_id)
            self._changed.notify()

    async def _hold(self, slot: _Slot) -> None:
        """Run the actor while the Session is ours. An outage, a full disk or a new owner is no crash."""
        while not (self._stopping and not self.leased):
            if not self.leased:
                await self._changed.wait()
                continue
            try:
                with trio.CancelScope() as slot.scope:
                    await self._run_actor(slot)
                    return
            except Exception as raised:
                error = _first(raised)
                if not isinstance(error, GreenroomError) or not (
                    error.code in _NO_CRASH or disk_is_full(error)
                ):
                    raise
                slot.mailbox.refuse_all(error)
                if error.code == heads.MOVED or self._stopping:
                    return
                await trio.sleep(OUTAGE_PAUSE)

    async def _run_actor(self, slot: _Slot) -> None:
        draft, slot.draft = slot.draft, None
        if draft:
            state: SessionState | None = SessionState(self._context, slot.feed, draft)
        else:
            state = await self._claim(slot.feed)
        if state is None:
            slot.mailbox.refuse_all(session_not_found())
            return
        state.log.head = replace(state.log.head, owner=self._node_id)
        slot.state = state
        slot.feed.on_publish = self.on_events
        try:
            await SessionActor(state, slot.mailbox, slot.feed, slot.coverage).run()
        finally:
            slot.state = slot.feed.on_publish = None

    async def _claim(self, feed: Feed) -> SessionState | None:
        claim = partial(heads.claim, session_id=feed.session_id, node_id=self._node_id)
        state = await SessionState.load(self._context, feed, claim)
        self.on_events(feed.session_id)  # the last owner may have died before its hint
        return state

    async def _release(self, session_id: str) -> None:
        """A node that stops releases all its Sessions at once, with its lease."""
        if self._node_id and not self._stopping:
            with suppress(GreenroomError):  # commands then come here, and start the actor again
                await self._context.database.write(heads.release, session_id, self._node_id)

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


_NO_CRASH = ("storage_unavailable", FENCED, heads.MOVED)


def _first(error: BaseException) -> BaseException:
    """A broken log fails several of an actor's tasks at once, with the same error."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def lease_lost() -> Unavailable:
    return Unavailable("node_unavailable", "This node has lost touch with the database. Try again.")


def _shutting_down() -> Unavailable:
    return Unavailable(SHUTTING_DOWN, "The server is shutting down. Send the request again once it is back.")


def _session_failed() -> Unavailable:
    return Unavailable(
        "session_failed",
        "This Session keeps crashing and is resting. The server's log says why; try again later.",
    )
