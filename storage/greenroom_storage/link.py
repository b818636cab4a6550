"""What a node needs of a shared database beyond queries, as Trio code sees it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

import trio

from .bridge import Bridge
from .drivers import SharedDriver, Transaction

P = ParamSpec("P")
T = TypeVar("T")


class Link:
    """See `SharedDriver`."""

    def __init__(self, driver: SharedDriver, bridge: Bridge) -> None:
        self.node_id = driver.node_id
        self._driver = driver
        self._bridge = bridge

    def set_lease(self, seconds: float) -> None:
        self._driver.lease = seconds

    async def run_aside(
        self, query: Callable[Concatenate[Transaction, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Each statement commits by itself, so a node that is paused in between holds no lock."""
        return await self._bridge.call(self._driver.run_aside(lambda tx: query(tx, *args, **kwargs)))

    async def listen(self, on_payload: Callable[[str], None]) -> None:
        token = trio.lowlevel.current_trio_token()

        def hand_over(payload: str) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(on_payload, payload)

        await self._bridge.call(self._driver.listen(hand_over))

    async def notify(self, payloads: list[str]) -> None:
        await self._bridge.call(self._driver.notify(payloads))

    async def evict(self, node_id: str) -> None:
        await self._bridge.call(self._driver.evict(node_id))

    async def hang_up(self) -> None:
        await self._bridge.call(self._driver.hang_up())
