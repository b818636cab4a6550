"""Restart what crashes, give up on what keeps crashing, and stop things in order."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

import trio

from greenroom_storage.errors import Exhausted

from ..diagnostics import logger

Task = Callable[[], Awaitable[object]]

STOP_GRACE = 5.0
FULL_DISK_PAUSE = 1.0


@dataclass(frozen=True)
class RestartPolicy:
    """More than `intensity` crashes within `period` seconds is giving up. The backoff doubles."""

    intensity: int = 5
    period: float = 60.0
    backoff: float = 0.05


class GaveUp(Exception):
    """A supervised task crashed more often than its policy allows. The last crash is the cause."""


async def supervise(name: str, run: Task, policy: RestartPolicy) -> None:
    """Call `run` until it returns. A full disk is no crash: it is waited out, however long that takes."""
    crashes: deque[float] = deque()
    while True:
        try:
            await run()
            return
        except Exception as error:
            if disk_is_full(error):
                await trio.sleep(FULL_DISK_PAUSE)
                continue
            now = trio.current_time()
            crashes.append(now)
            while crashes[0] < now - policy.period:
                crashes.popleft()
            logger.exception("task crashed", task=name, crashes=len(crashes))
            if above := _child_above():
                above.restarts += 1
            if len(crashes) > policy.intensity:
                raise GaveUp(name) from error
        await trio.sleep(policy.backoff * 2 ** (len(crashes) - 1))


def disk_is_full(error: BaseException) -> bool:
    """Whether that is all that `error` says. If so the log is told, once a minute at most."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(disk_is_full, error.exceptions))
    if full := isinstance(error, Exhausted) and error.code == "storage_full":
        _report_full_disk(monotonic() // 60)
    return full


@lru_cache(maxsize=1)
def _report_full_disk(minute: float) -> None:
    logger.warning("the disk is full; writes are refused until there is room")


def sole_error(error: BaseException) -> BaseException:
    """Unwrap the groups that nurseries put around a single exception."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@dataclass
class _Child:
    supervisor: "Supervisor"
    name: str
    run: Task
    stop: Task | None
    # Shielded, so that a cancelled parent still stops its children one by one.
    scope: trio.CancelScope = field(default_factory=lambda: trio.CancelScope(shield=True))
    done: trio.Event = field(default_factory=trio.Event)
    task: trio.lowlevel.Task | None = None
    restarts: int = 0


class ChildStatistics(NamedTuple):
    name: str
    running: bool
    restarts: int  # its own, and those of what it supervises
    tasks: int  # that it has started, not counting theirs


_CHILDREN: dict[trio.lowlevel.Task, _Child] = {}


def _child_above() -> _Child | None:
    task = trio.lowlevel.current_task()
    while task not in _CHILDREN and task.parent_nursery:
        task = task.parent_nursery.parent_task
    return _CHILDREN.get(task)


def _count_started(task: trio.lowlevel.Task | None) -> int:
    return sum(len(nursery.child_tasks) for nursery in task.child_nurseries) if task else 0


class Supervisor:
    """Long-lived children, stopped in reverse order of their start. One that gives up stops them all."""

    def __init__(self, nursery: trio.Nursery, policy: RestartPolicy) -> None:
        self._nursery = nursery
        self._policy = policy
        self._children: list[_Child] = []

    @staticmethod
    def current() -> "Supervisor":
        """The nearest one above the calling task."""
        child = _child_above()
        assert child is not None, "this task is not supervised"
        return child.supervisor

    def statistics(self) -> list[ChildStatistics]:
        return [
            ChildStatistics(child.name, not child.done.is_set(), child.restarts, _count_started(child.task))
            for child in self._children
        ]

    def start(self, name: str, run: Task, stop: Task | None = None) -> None:
        """At shutdown `stop` gets `STOP_GRACE` seconds to wind the child down; then `run` is cancelled."""
        child = _Child(self, name, run, stop)
        self._children.append(child)
        self._nursery.start_soon(self._keep, child, name=name)

    async def _keep(self, child: _Child) -> None:
        child.task = trio.lowlevel.current_task()
        _CHILDREN[child.task] = child
        try:
            with child.scope:
                await supervise(child.name, child.run, self._policy)
        finally:
            del _CHILDREN[child.task]
            child.done.set()

    async def _shut_down(self) -> None:
        for child in reversed(self._children):
            if child.stop is not None:
                try:
                    with trio.move_on_after(STOP_GRACE):
                        await child.stop()
                except Exception:
                    logger.exception("task failed to stop", task=child.name)
            child.scope.cancel()
            await child.done.wait()


@asynccontextmanager
async def open_supervisor(policy: RestartPolicy | None = None) -> AsyncIterator[Supervisor]:
    try:
        async with trio.open_nursery() as nursery:
            supervisor = Supervisor(nursery, policy or RestartPolicy())
            try:
                yield supervisor
            finally:
                with trio.CancelScope(shield=True):
                    await supervisor._shut_down()
    except BaseExceptionGroup as group:
        error = sole_error(group)
    else:
        return
    raise error
