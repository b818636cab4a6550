"""Two ways to wait that Trio leaves to its users."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import trio


class Signal:
    """Wakes whoever waits now, and remembers nothing. Wait in a loop that tests the condition."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        if self._waiters:
            self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()


class KeyedLock:
    """One lock for each key, kept only while it is held."""

    def __init__(self) -> None:
        self._held: dict[Hashable, trio.Event] = {}

    @asynccontextmanager
    async def hold(self, key: Hashable) -> AsyncIterator[None]:
        while (released := self._held.get(key)) is not None:
            await released.wait()
        self._held[key] = trio.Event()
        try:
            yield
        finally:
            self._held.pop(key).set()
