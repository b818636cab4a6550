"""Following a Session's events, for SSE and the WebSocket alike."""

import msgspec

from greenroom_storage.queries import heads, sessions
from greenroom_storage.records.heads import Head

from ..access.principal import Principal
from ..access.rechecks import Rechecker, Watch
from ..sessions.context import Context
from ..sessions.feed import Encoder
from ..sessions.registry import Registry
from ..sessions.viewer import Ending, Sink, Viewer
from .gate import Gate
from .reads import check_event_cursor


class Subscription(msgspec.Struct, frozen=True):
    """Leave to follow a Session from a cursor. It holds no resources until it is followed."""

    principal: Principal
    session_id: str
    workspace_id: str | None
    after: int
    expired: bool


class Streams:
    def __init__(self, context: Context, registry: Registry, gate: Gate, rechecker: Rechecker) -> None:
        self._database = context.database
        self._registry = registry
        self._gate = gate
        self._rechecker = rechecker
        self._viewers: set[Viewer] = set()
        self._ended = False

    @property
    def viewer_count(self) -> int:
        return len(self._viewers)

    async def subscribe(
        self, principal: Principal, session_id: str, after: int, store_id: str | None = None
    ) -> Subscription:
        """`store_id` says where the cursor came from. After a restore, it may count other events."""
        view = await self._gate.open(principal, session_id)
        foreign = after > 0 and store_id not in (None, self._database.store.id)
        if not foreign:
            check_event_cursor(view, after)
        expired = foreign or after < view.head.replay_floor
        return Subscription(principal, session_id, view.session.workspace_id, after, expired)

    async def follow(
        self, subscription: Subscription, encoder: Encoder, sink: Sink, read_limit: int = 2048
    ) -> Ending:
        """Write events to `sink` until the stream ends, and say why it did.

        A viewer that is behind is sent up to `read_limit` events at a time.
        """
        if subscription.expired or self._ended:
            return "expired" if subscription.expired else "shutdown"
        with self._registry.feed(subscription.session_id) as feed:
            viewer = Viewer(feed, subscription.after, encoder, sink, self._rechecker, read_limit)
            feed.followers.add(viewer)
            self._viewers.add(viewer)
            try:
                # Read after joining the feed, so that no commit falls between the two.
                if not feed.last_sequence:
                    summary = await self._database.read(sessions.get, "", subscription.session_id)
                    assert summary is not None
                    feed.advance(summary.head.last_sequence, deleted=summary.session.status == "deleted")
                watch = Watch(
                    subscription.principal, subscription.workspace_id, lambda: viewer.end("revoked")
                )
                return await viewer.run(watch)
            finally:
                feed.followers.discard(viewer)
                self._viewers.discard(viewer)

    async def head(self, subscription: Subscription) -> Head:
        """Where the floor and the coverage stand, to tell a viewer whose cursor has expired."""
        return await self._database.read(heads.get, subscription.session_id)

    def end_all(self) -> None:
        self._ended = True
        for viewer in self._viewers:
            viewer.end("shutdown")
