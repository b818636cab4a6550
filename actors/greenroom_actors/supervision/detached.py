"""Work that goes on when whoever asked for it hangs up, until the node stops."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NoReturn, TypeVar

import trio

from greenroom_storage.errors import Unavailable

T = TypeVar("T")


class _Job:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.result: Any = None
        self.error: Exception | None = _stopping()


class Detached:
    def __init__(self) -> None:
        self._jobs: dict[Hashable, _Job] = {}
        self._nursery: trio.Nursery | None = None

    async def run(self) -> NoReturn:
        try:
            async with trio.open_nursery() as self._nursery:
                await trio.sleep_forever()
        finally:
            self._nursery = None
        raise AssertionError("unreachable")

    async def call(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, once any other under this key has ended. Until then, hanging up withdraws it."""
        while other := self._jobs.get(key):
            await other.done.wait()
        if self._nursery is None:
            raise _stopping()
        job = self._jobs[key] = _Job()
        self._nursery.start_soon(self._do, key, job, work)
        await job.done.wait()
        if job.error:
            raise job.error
        result: T = job.result
        return result

    async def _do(self, key: Hashable, job: _Job, work: Callable[[], Awaitable[object]]) -> None:
        try:
            job.result, job.error = await work(), None
        except Exception as error:
            job.error = error
        finally:
            del self._jobs[key]
            job.done.set()


def _stopping() -> Unavailable:
    return Unavailable(
        "shutting_down", "The server is shutting down. Send the request again once it is back."
    )
