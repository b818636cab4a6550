"""Finds a Session's slot and feed, makes them on demand, and forgets them when nothing needs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import heads
from greenroom_storage.records.sessions import Session

from ..supervision.signals import KeyedLock
from .commands import Command
from .context import Ask, Context
from .feed import Feed
from .slot import Host, Slot

COVERAGE_POLL = 0.05
SHUTTING_DOWN = "shutting_down"
RACED = "idempotency_raced"  # another node has just carried out a command with the same key


class ActorStatistics(NamedTuple):
    id: str
    mailbox_depth: int
    projection_lag: int  # in events
    running_turn: str | None
    failed: bool


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots: dict[str, Slot] = {}
        self._feeds: dict[str, tuple[Feed, int]] = {}  # with the number of users
        self._nursery: trio.Nursery | None = None
        self.host = Host(context.database.link.node_id if context.database.link else None)
        self._changed = self.host.changed
        self.keys = KeyedLock()  # idempotency keys whose commands are under way
        self.route: Ask = self.ask_here
        context.post.ask, context.post.feed = self.ask, self.feed

    @property
    def leased(self) -> bool:
        return self.host.leased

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
        self.host.leased = leased
        if not leased:
            for slot in self._slots.values():
                slot.interrupt(lease_lost())
        self._changed.notify()

    async def stop(self) -> None:
        """Refuse new commands, suspend or end running Turns, and wait for that to be on disk."""
        self.host.stopping = True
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
        if self.host.stopping or self._nursery is None:
            raise _shutting_down()
        if not self.leased:
            raise lease_lost()
        await self.wake(session_id, draft).ask(command)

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
        if self.host.node_id is None or self.owns(session_id):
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

    def wake(self, session_id: str, draft: Session | None = None) -> Slot:
        if session_id not in self._slots:
            assert self._nursery is not None
            slot = self._slots[session_id] = Slot(
                self._context, self.host, self._hold_feed(session_id), draft
            )
            self._nursery.start_soon(self._keep, session_id, slot, name=f"session {session_id}")
        return self._slots[session_id]

    async def _keep(self, session_id: str, slot: Slot) -> None:
        try:
            await slot.run()
        finally:
            del self._slots[session_id]
            slot.mailbox.refuse_all(_shutting_down())
            slot.feed.trim(slot.feed.last_sequence)
            self._release_feed(session_id)
            self._changed.notify()


def lease_lost() -> Unavailable:
    return Unavailable("node_unavailable", "This node has lost touch with the database. Try again.")


def _shutting_down() -> Unavailable:
    return Unavailable(SHUTTING_DOWN, "The server is shutting down. Send the request again once it is back.")
