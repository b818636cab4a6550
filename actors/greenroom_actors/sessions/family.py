"""What ties a child Session to its parent: the launch snapshot, and following the other's Turn.

Either may be on any node, or on none for a while, so each reads the other's state from the database.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import turns
from greenroom_storage.records.events import Entry, Event
from greenroom_storage.records.sessions import ApprovalMode, Session, Turn

from .context import Context
from .feed import Batch

MIN_INTERVAL = 0.02
MAX_INTERVAL = 5.0


class Launch(msgspec.Struct, frozen=True, rename="camel"):
    """What a parent's Turn froze for its child. No retry and no later setting widens it."""

    source_turn_id: str
    child_turn_id: str
    approval_mode: ApprovalMode
    model: str | None
    endpoint_digest: str | None
    workspace_id: str | None
    root: str | None  # None for the parent's scratch directory
    cwd_relative: str
    version: int = 1

    @classmethod
    def of(cls, session: Session) -> "Launch | None":
        return msgspec.json.decode(session.launch, type=cls) if session.launch else None


class _Bell:
    """A follower that takes no events, and is not woken for text."""

    def __init__(self) -> None:
        self.rung = trio.Event()

    def offer(self, batch: Batch[Entry]) -> int:
        if any(isinstance(entry, Event) for entry in batch.entries):
            self.wake()
        return 0

    def wake(self) -> None:
        self.rung.set()


async def follow_turn(
    context: Context, session_id: str, turn_id: str, enough: Callable[[Turn], Awaitable[bool]]
) -> Turn:
    """Show `enough` another Session's Turn, now and after each change, until it returns true."""
    bell = _Bell()
    with context.post.feed(session_id) as feed:
        feed.followers.add(bell)
        try:
            while True:
                bell.rung = trio.Event()
                with suppress(Unavailable):
                    turn = await context.database.read(turns.get, session_id, turn_id)
                    assert turn is not None  # a Turn's record outlives its Session's content
                    if await enough(turn):
                        return turn
                await trio.sleep(MIN_INTERVAL)
                with trio.move_on_after(MAX_INTERVAL):
                    await bell.rung.wait()
        finally:
            feed.followers.discard(bell)
