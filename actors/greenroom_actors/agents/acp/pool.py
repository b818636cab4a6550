"""The agent processes of a node: at most one for a Session, and at most `max_processes` in all.

A process counts until it is gone. It is idle while no Turn holds it, and then its cancel scope has a
deadline; so the one with the earliest deadline has been idle longest.
"""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from greenroom_storage.records.sessions import Session, Turn

from ...supervision.signals import Signal
from .process import AgentProcess


class Pool:
    def __init__(self, max_processes: int, idle_timeout: float) -> None:
        self._max_processes = max_processes
        self._idle_timeout = idle_timeout
        self._processes: dict[str, AgentProcess] = {}
        self._queue = trio.StrictFIFOLock()
        self._changed = Signal()

    async def run(self) -> None:
        """Cancelling this stops every process."""
        async with trio.open_nursery() as self._nursery:
            await trio.sleep_forever()

    def listen(self, session: Session, turn: Turn | None) -> None:
        if session.status != "active" and (process := self._processes.get(session.id)):
            process.scope.cancel()

    @asynccontextmanager
    async def hold(
        self, session_id: str, wanted: AgentProcess, on_wait: Callable[[], None]
    ) -> AsyncIterator[AgentProcess]:
        """The Session's process if it is as good as `wanted`; otherwise `wanted`, started."""
        process = self._processes.get(session_id)
        if process and (process.scope.cancel_called or not _stands_in(process, wanted)):
            process.scope.cancel()
            await process.ended.wait()
            process = None
        if process is None:
            await self._admit(session_id, process := wanted, on_wait)
        process.scope.deadline = math.inf
        try:
            yield process
        finally:
            process.scope.deadline = trio.current_time() + self._idle_timeout
            self._changed.notify()

    async def _admit(self, session_id: str, process: AgentProcess, on_wait: Callable[[], None]) -> None:
        held = sum(_held(other) for other in self._processes.values())
        queued = self._queue.locked() + self._queue.statistics().tasks_waiting
        if held + queued >= self._max_processes:
            on_wait()
        async with self._queue:
            while len(self._processes) >= self._max_processes:
                self._make_room()
                await self._changed.wait()
            self._processes[session_id] = process
            self._nursery.start_soon(self._keep, session_id, process, name=f"agent of {session_id}")

    def _make_room(self) -> None:
        scopes = [process.scope for process in self._processes.values() if not _held(process)]
        if scopes and not any(scope.cancel_called for scope in scopes):
            min(scopes, key=lambda scope: scope.deadline).cancel()

    async def _keep(self, session_id: str, process: AgentProcess) -> None:
        try:
            await process.run()
        finally:
            del self._processes[session_id]
            self._changed.notify()


def _stands_in(process: AgentProcess, wanted: AgentProcess) -> bool:
    """Not if it has missed a Turn, which another node may have run meanwhile."""
    return process.place == wanted.place and process.last_turn_id == wanted.last_turn_id


def _held(process: AgentProcess) -> bool:
    return process.scope.deadline == math.inf and not process.scope.cancel_called
