"""Feeds the viewers of Sessions that other nodes own: one read for a Session, however many watch it."""

from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import cluster
from greenroom_storage.queries.cluster import News

from ..sessions.feed import Batch, Feed
from ..sessions.registry import Registry
from .hints import Hints
from .membership import Membership

SESSIONS_PER_READ = 256
POLL_TICKS = 5  # between polls, while hints come through


class Following:
    def __init__(self, database: Database, registry: Registry, membership: Membership, hints: Hints) -> None:
        self._database = database
        self._registry = registry
        self._membership = membership
        self._hints = hints
        self._behind: set[str] = set()
        self._noticed = trio.Event()

    def notice(self, session_id: str) -> None:
        if self._registry.followed(session_id):
            self._behind.add(session_id)
            self._noticed.set()

    def notice_all(self) -> None:
        for session_id in self._registry.watched():
            self.notice(session_id)

    async def run(self) -> NoReturn:
        membership, polled = self._membership, trio.current_time()
        while True:
            with trio.move_on_after(membership.tick):
                await self._noticed.wait()
            if trio.current_time() >= polled + membership.tick * (POLL_TICKS if self._hints.listening else 1):
                polled = trio.current_time()
                if membership.peers or membership.away:
                    self.notice_all()
            self._noticed = trio.Event()
            behind, self._behind = [*self._behind], set()
            try:
                for start in range(0, len(behind), SESSIONS_PER_READ):
                    await self._catch_up(behind[start : start + SESSIONS_PER_READ])
            except GreenroomError:
                self._behind.update(behind)

    async def _catch_up(self, session_ids: list[str]) -> None:
        feeds = [feed for session_id in session_ids if (feed := self._registry.followed(session_id))]
        found = await self._database.read(cluster.news, {f.session_id: f.last_sequence for f in feeds})
        for feed in feeds:
            if news := found.get(feed.session_id):
                self._publish(feed, news)
            else:  # no materializer trims this feed, so it is done once the Session falls quiet
                feed.trim(feed.last_sequence)

    def _publish(self, feed: Feed, news: News) -> None:
        if not news.entries:
            feed.advance(news.last_sequence, deleted=news.deleted)
            return
        batch = Batch(feed.session_id, news.entries, news.size)
        whole = batch.last_sequence == news.last_sequence
        feed.publish(batch, deleted=news.deleted and whole)
        if not whole:
            self.notice(feed.session_id)
