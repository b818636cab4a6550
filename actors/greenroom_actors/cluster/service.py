"""The parts of a node that deal with the other nodes, wired together."""

from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from greenroom_storage.errors import GreenroomError, Unavailable
from greenroom_storage.link import Link
from greenroom_storage.queries import cluster, sessions

from .. import upkeep
from ..access.rechecks import Rechecker
from ..sessions.context import Context
from ..sessions.registry import Registry
from ..supervision.supervisor import Supervisor
from ..usecases.listing import MAX_CHANGES, SessionList
from .following import Following
from .hints import Hints
from .membership import Membership
from .router import Router


class Cluster:
    def __init__(
        self, link: Link, context: Context, registry: Registry, rechecker: Rechecker, lists: SessionList
    ) -> None:
        self._context = context
        self._registry = registry
        self._rechecker = rechecker
        self._lists = lists
        self._relisted: set[str] = set()
        self._list_changed = trio.Event()
        self._nodes_changed = trio.Event()
        self.hints = hints = Hints(link)
        self.membership = membership = Membership(link, context.catalog, context.options)
        self._router = Router(context, registry, membership, hints)
        self._following = Following(context.database, registry, membership, hints)

        registry.route = self._router.ask
        registry.host.on_events = lambda session_id: hints.send("events", session_id)
        registry.host.on_moved = self._following.notice  # its hints were ignored while we took it for ours
        context.listeners.add(lambda session, _: hints.send("summary", session.id))
        rechecker.on_change = lambda: hints.send("access")
        membership.on_lease = self._on_lease
        membership.on_peers = self._on_peers
        hints.handlers = {
            "events": self._following.notice,
            "summary": self._on_summary,
            "letter": self._router.inbox.notice_letter,
            "verdict": self._router.inbox.notice_verdict,
            "access": self._on_access,
            "nodes": lambda _: membership.hurry(),
            "missed": self._on_missed,
        }

    async def join(self, supervisor: Supervisor) -> None:
        """Before the Sessions start, so that the lease and the inbox outlast them."""
        await self.membership.join()
        inbox = self._router.inbox
        supervisor.start("hints", self.hints.run, stop=self.hints.stop)
        supervisor.start("inbox", inbox.run)
        supervisor.start("inbox sweeper", partial(upkeep.every, upkeep.SWEEP_INTERVAL, inbox.sweep))
        supervisor.start("lease", self.membership.run, stop=self._leave)
        supervisor.start("follower", self._following.run)
        supervisor.start("list follower", self._follow_lists)

    async def take_over(self) -> NoReturn:
        """Keep taking the Sessions that have work left and no owner."""
        membership, due = self.membership, False
        while True:
            with trio.move_on_after(membership.tick):
                await self._nodes_changed.wait()
            due, self._nodes_changed = due or self._nodes_changed.is_set(), trio.Event()
            if membership.leased and (due or membership.peers or membership.away):
                with suppress(GreenroomError):
                    await self.take_abandoned()
                    due = False

    async def take_abandoned(self) -> None:
        self._nodes_changed = trio.Event()  # this look covers every change so far
        for session in await self._context.database.read(cluster.abandoned):
            with suppress(Unavailable):  # it waits for a node that is expected back
                if self.membership.node_for(session) == self.membership.node_id:
                    self._registry.wake(session.id)

    async def _leave(self) -> None:
        await self.membership.leave()
        self.hints.send("nodes")

    def _on_lease(self) -> None:
        self._registry.set_leased(self.membership.leased)
        if self.membership.leased:  # a node may have come, worked and been forgotten meanwhile
            self._nodes_changed.set()
            self._following.notice_all()

    def _on_peers(self) -> None:
        self.hints.wanted = bool(self.membership.peers)
        self.hints.send("missed")  # we told a newcomer nothing so far
        self._nodes_changed.set()
        self._look_at_everything()  # and a node that has gone may have left hints unsent

    def _on_missed(self, _: str) -> None:
        self.membership.hurry()
        self._look_at_everything()

    def _look_at_everything(self) -> None:
        if self.membership.peers or self.membership.away:
            self._following.notice_all()
            self._lists.reload()
            self._context.publications.on_change()

    def _on_access(self, _: str) -> None:
        self._rechecker.hurry(changed_here=False)
        self._lists.reload()

    def _on_summary(self, session_id: str) -> None:
        if self._lists.followed and len(self._relisted) <= MAX_CHANGES:
            self._relisted.add(session_id)
            self._list_changed.set()

    async def _follow_lists(self) -> NoReturn:
        while True:
            await self._list_changed.wait()
            session_ids, self._relisted, self._list_changed = [*self._relisted], set(), trio.Event()
            try:
                for summary in await self._context.database.read(sessions.by_ids, "", session_ids):
                    self._lists.notice(summary.session)
            except GreenroomError:
                self._lists.reload()
            if len(session_ids) > MAX_CHANGES:
                self._lists.reload()
