"""Ends open streams and downloads when their credential or grant is gone.

One timer serves every watch, idle ones too, with one query a window. It fails closed.
Windows are the same for the whole node, so a remembered credential and the stream it opens share one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

import trio

from greenroom_storage.database import Database
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import access
from greenroom_storage.values import now_ms

from ..diagnostics import logger
from ..supervision.signals import Signal
from .principal import Principal

IDLE_WINDOW = 1.0  # with a window of 0 each delivery is checked, which leaves the idle watches
QUERY_TIMEOUT = 5.0


@dataclass(frozen=True, eq=False, slots=True)
class Watch:
    principal: Principal
    workspace_id: str | None  # None: only the credential can be lost
    on_lost: Callable[[], None]


class Rechecker:
    def __init__(self, database: Database, window: float) -> None:
        self._database = database
        self._window = window
        self._watches: set[Watch] = set()
        self._watched = Signal()
        self._hurried = trio.Event()
        self.changes = 0
        self.on_change: Callable[[], None] = lambda: None
        self.every_delivery = window == 0

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self._watches.add(watch)
        self._watched.notify()
        try:
            yield
        finally:
            self._watches.discard(watch)

    def window_end(self) -> float:
        """Until when, on Trio's clock, a check that starts now holds."""
        return _next_multiple(self._window) if self._window else trio.current_time()

    def hurry(self, *, changed_here: bool = True) -> None:
        """Recheck now, and trust nothing remembered: a credential or a grant has just changed."""
        self.changes += 1
        if changed_here:
            self.on_change()
        if self._watches:
            self._hurried.set()

    async def run(self) -> NoReturn:
        while True:
            while not self._watches:
                await self._watched.wait()
            with trio.move_on_at(_next_multiple(self._window or IDLE_WINDOW)):
                await self._hurried.wait()
            self._hurried = trio.Event()
            if self._watches:
                await self.check(list(self._watches))

    async def check(self, watches: Sequence[Watch]) -> bool:
        """Call `on_lost` of each watch that no longer stands. True if all do."""
        try:
            with trio.fail_after(QUERY_TIMEOUT):
                lost = await self._find_lost(watches)
        except Exception as error:
            fault = None if isinstance(error, GreenroomError | trio.TooSlowError) else error
            logger.error("recheck failed; closing its streams", watches=len(watches), exc_info=fault)
            lost = list(watches)
        for watch in lost:
            watch.on_lost()
        return not lost

    async def _find_lost(self, watches: Sequence[Watch]) -> list[Watch]:
        principals = [watch.principal for watch in watches]
        alive, grants = await self._database.read(
            access.standing,
            now_ms(),
            list({anchor for principal in principals if (anchor := _anchor(principal))}),
            list({principal.tenant for principal in principals}),
            list({principal.actor for principal in principals}),
        )

        def stands(principal: Principal, workspace_id: str | None) -> bool:
            if (anchor := _anchor(principal)) and anchor not in alive:
                return False
            needs_grant = workspace_id is not None and not principal.admin
            return not needs_grant or (principal.tenant, principal.actor, workspace_id) in grants

        return [watch for watch in watches if not stands(watch.principal, watch.workspace_id)]


def _next_multiple(window: float) -> float:
    now = trio.current_time()
    end = (now // window + 1) * window
    return end if end > now else end + window  # rounding can give the present


def _anchor(principal: Principal) -> str | None:
    """The credential that must stay alive. A ticket only opens the door; its parent holds it open."""
    if (credential := principal.credential) is None:
        return None
    return credential.parent_id if credential.kind == "ticket" else credential.id
