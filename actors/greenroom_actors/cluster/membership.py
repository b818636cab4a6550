"""This node's lease, and what it knows of the others. One statement renews the one and reads the rest."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NoReturn

import msgspec
import trio

from greenroom_storage.errors import GreenroomError
from greenroom_storage.link import Link
from greenroom_storage.queries import cluster
from greenroom_storage.records.cluster import Node
from greenroom_storage.records.sessions import Session

from ..catalog import Catalog, Offer, offered_elsewhere
from ..diagnostics import logger
from ..options import Options

LINGER = 6  # leases for which a node that has gone is expected back


class Membership:
    def __init__(self, link: Link, catalog: Catalog, options: Options) -> None:
        self.node_id = link.node_id
        self.tick = min(1.0, options.lease / 5)
        self.peers: dict[str, Offer] = {}  # the other nodes that have a lease
        self.away: dict[str, Offer] = {}  # and those that had one lately
        self.leased = False
        self.on_lease: Callable[[], None] = lambda: None  # `leased` has changed
        self.on_peers: Callable[[], None] = lambda: None
        self._link = link
        self._catalog = catalog
        self._lease = options.lease
        paths = [*map(os.fsencode, (*catalog.guarded, *options.hidden_paths))]
        offer = msgspec.json.encode(msgspec.structs.replace(catalog.offer, paths=paths))
        self._node = Node(link.node_id, options.seat or link.node_id, 0, offer)
        # Counted from before each renewal, so it falls before the database's. Trio's clock may be virtual.
        self._deadline = 0.0
        self._hurried = trio.Event()
        self._renewing = trio.Lock()
        link.set_lease(options.lease)

    def node_for(self, session: Session) -> str:
        """Who should take a Session that has no owner: a node that can run its Turns, this one if it can."""
        if not self._catalog.runs_here(session):
            if able := [node_id for node_id, offer in self.peers.items() if offer.covers(session)]:
                return able[hash(session.id) % len(able)]
            if any(offer.covers(session) for offer in self.away.values()):
                raise offered_elsewhere()
        return self.node_id  # if nobody can, its Turn must still end, and it can still be deleted

    def hurry(self) -> None:
        self._hurried.set()

    async def join(self) -> None:
        await self._link.run_aside(cluster.take_seat, self._node, int(self._lease * 1000))
        await self.renew()
        await self.renew()  # of two nodes that join together, each misses the other the first time

    async def leave(self) -> None:
        """End the lease, which frees all our Sessions at once."""
        async with self._renewing:
            self._lease = 0
            with suppress(GreenroomError):
                await self._link.run_aside(cluster.renew, self._node, 0)

    async def run(self) -> NoReturn:
        while True:
            with trio.move_on_after(self.tick):
                await self._hurried.wait()
            self._hurried = trio.Event()
            patience = max(self._deadline - monotonic(), self.tick) if self.leased else self._lease
            with trio.move_on_after(patience), suppress(GreenroomError):
                await self.renew()
            if self._lease and monotonic() > self._deadline:
                self._set_leased(False)
                await self._link.hang_up()

    async def renew(self) -> None:
        async with self._renewing:
            if not self._lease:
                return
            started = monotonic()
            nodes, now = await self._link.run_aside(cluster.renew, self._node, int(self._lease * 1000))
            others = [node for node in nodes if node.id != self.node_id]
            held = any(node.id == self.node_id and node.lease_until > now for node in nodes)
            # A renewal that began in time still shows to the others only once it has committed.
            if others and (not held or monotonic() > self._deadline):
                self._set_leased(False)  # we were paused or cut off, and they may have our Sessions by now
            self._deadline = started + self._lease
            self._set_leased(True)
            await self._learn(others, now)

    async def _learn(self, others: list[Node], now: int) -> None:
        forgotten = now - int(LINGER * self._lease * 1000)
        live = [node for node in others if node.lease_until > now]
        away = [node for node in others if forgotten <= node.lease_until <= now]
        if {n.id for n in live} != self.peers.keys() or {n.id for n in away} != self.away.keys():
            gone = self.peers.keys() & {node.id for node in away}
            self.peers, self.away = _offers(live), _offers(away)
            self._catalog.learn([*self.peers.values(), *self.away.values()])
            logger.info("nodes changed", node=self.node_id, peers=len(live), away=len(away))
            self.on_peers()
            for node_id in gone:
                await self._link.evict(node_id)
        if len(live) < len(others):
            await self._link.run_aside(cluster.forget, forgotten)

    def _set_leased(self, leased: bool) -> None:
        if leased != self.leased:
            self.leased = leased
            if not leased:
                logger.error("lost the lease; stopping every agent", node=self.node_id)
            self.on_lease()


def _offers(nodes: list[Node]) -> dict[str, Offer]:
    return {node.id: msgspec.json.decode(node.offer, type=Offer) for node in nodes}
