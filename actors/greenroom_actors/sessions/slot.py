"""One Session on this node: claims it, runs its actor, restarts that, and rests it if it keeps crashing.

The mailbox and the feed are the slot's, so commands and viewers survive a restart. On a shared database the
node owns the Session from its actor's start until the slot has run out.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import trio
from msgspec.structs import replace

from greenroom_storage.committer import FENCED
from greenroom_storage.errors import GreenroomError, Unavailable
from greenroom_storage.queries import heads
from greenroom_storage.records.sessions import Session

from ..diagnostics import logger
from ..retention.occupancy import OCCUPIED
from ..supervision.mailbox import Letter, Mailbox
from ..supervision.signals import Signal
from ..supervision.supervisor import GaveUp, disk_is_full, supervise
from .actor import SessionActor
from .commands import Command, Transition
from .context import Context
from .feed import Feed
from .lifecycle import session_not_found
from .materializer import Coverage
from .queue import Queue
from .state import SessionState

MAILBOX_SIZE = 64
QUARANTINE = 30.0
OUTAGE_PAUSE = 0.25

_NO_CRASH = ("storage_unavailable", FENCED, heads.MOVED, OCCUPIED)


@dataclass
class Host:
    """The node, as all its slots see it."""

    node_id: str | None  # on a shared database
    leased: bool = True
    stopping: bool = False
    changed: Signal = field(default_factory=Signal)
    on_events: Callable[[str], None] = lambda session_id: None
    on_moved: Callable[[str], None] = lambda session_id: None  # another node writes the Session now


class Slot:
    def __init__(self, context: Context, host: Host, feed: Feed, draft: Session | None) -> None:
        """`draft` is a Session that is not stored yet."""
        self.feed = feed
        self.mailbox = Mailbox[Command](MAILBOX_SIZE)
        self.coverage = Coverage()
        self.failed = False
        self.state: SessionState | None = None  # while our actor runs
        self._context = context
        self._host = host
        self._id = feed.session_id
        self._draft = draft
        self._scope = trio.CancelScope()
        self._announced = False
        self._buried = False  # deleted with events to project: it rests until the collector takes those

    async def run(self) -> None:
        """Returns once the Session is idle or another node's."""
        while True:
            try:
                await supervise(f"session {self._id}", self._hold, self._context.options.restarts)
            except GaveUp:
                await self._quarantine()
                continue
            await self._release()
            if not self.mailbox:  # a command may have come while the actor was winding down
                return

    async def ask(self, command: Command) -> None:
        if self.failed and not _deletes(command):
            raise _session_failed()
        await self.mailbox.post(command).wait_answer()

    def interrupt(self, error: GreenroomError) -> None:
        self._scope.cancel()
        self.mailbox.refuse_all(error)

    async def _hold(self) -> None:
        """Run the actor while the Session is ours. An outage, a full disk or a lost race is no crash."""
        host = self._host
        while host.leased or not host.stopping:
            if not host.leased:
                await host.changed.wait()
                continue
            try:
                with trio.CancelScope() as self._scope:
                    await self._run_actor()
                    return
            except Exception as raised:
                error = _first(raised)
                if not isinstance(error, GreenroomError) or not (
                    error.code in _NO_CRASH or disk_is_full(error)
                ):
                    raise
                self.mailbox.refuse_all(error)
                if error.code == heads.MOVED:
                    host.on_moved(self._id)
                if error.code == heads.MOVED or host.stopping:
                    return
                await trio.sleep(OUTAGE_PAUSE)

    async def _run_actor(self) -> None:
        draft, self._draft = self._draft, None
        state = SessionState(self._context, self.feed, draft) if draft else await self._claim()
        if state is None:
            self.mailbox.refuse_all(session_not_found())
            return
        state.log.head = replace(state.log.head, owner=self._host.node_id)
        self.state, self.feed.on_publish = state, self._host.on_events
        try:
            await SessionActor(state, self.mailbox, self.feed, self.coverage).run()
        finally:
            self.state = self.feed.on_publish = None

    async def _claim(self) -> SessionState | None:
        claim = partial(heads.claim, session_id=self._id, node_id=self._host.node_id, failed=self.failed)
        state = await SessionState.load(self._context, self.feed, claim)
        self._host.on_events(self._id)  # the last owner may have died before its hint
        return state

    async def _release(self) -> None:
        """A node that stops releases all its Sessions at once, with its lease."""
        if self._host.node_id and not self._host.stopping:
            with suppress(GreenroomError):  # commands then come here, and start the actor again
                await self._context.database.write(heads.release, self._id, self._host.node_id)

    async def _quarantine(self) -> None:
        """Rest a Session that keeps crashing. Meanwhile it can only be deleted."""
        self.failed = True
        self.mailbox.refuse_all(_session_failed())
        self._host.changed.notify()
        logger.error("session keeps crashing", session=self._id, retry_in=QUARANTINE)
        while self.failed:
            until = trio.current_time() + QUARANTINE
            await self._tend()
            while letter := await self._next_deletion(until):
                try:
                    await self._tend(letter)
                finally:
                    letter.answer(_session_failed())
            self.failed = self._buried

    async def _next_deletion(self, until: float) -> Letter[Command] | None:
        with trio.move_on_at(until):
            return await self.mailbox.receive() or await trio.sleep_forever()
        return None

    async def _tend(self, deletion: Letter[Command] | None = None) -> None:
        """Record the failure, or carry out a deletion, with no agent and no materializer at work."""
        self._buried = False
        try:
            # On its own too, since loading may be what crashes.
            await self._context.database.write(heads.claim, self._id, self._host.node_id, failed=True)
            if (state := await self._claim()) is None:
                return
            if state.active_turn:
                state.interrupt_turn()
            if deletion:
                Queue(state).discard()
                await SessionActor(state, self.mailbox, self.feed, self.coverage).answer(deletion)
            deleted = state.session.status == "deleted"
            self._buried = deleted and state.log.head.covered_sequence < state.log.last_sequence
            if not (deleted or self._announced):
                error = _session_failed()
                state.log.emit("session.failed", None, {"code": error.code, "message": error.message})
                state.change_session()
            await state.log.wait_durable()
            self._announced = True
            self._host.on_events(self._id)
        except Exception:
            logger.exception("cannot record the failure", session=self._id)


def _deletes(command: Command) -> bool:
    return isinstance(command, Transition) and command.operation.type == "delete"


def _first(error: BaseException) -> BaseException:
    """A broken log fails several of an actor's tasks at once, with the same error."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _session_failed() -> Unavailable:
    return Unavailable(
        "session_failed",
        "This Session keeps crashing and is resting. The server's log says why. Try later, or delete it.",
    )
