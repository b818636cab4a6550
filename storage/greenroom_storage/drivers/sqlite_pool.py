"""aiosqlite's connections, each on its thread, for callers on any thread.

Work goes straight to a connection's queue. A detour through the asyncio thread would cost two more
hand-overs of the GIL, and a busy Trio is slow to let go of it.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from sqlite3 import Connection
from typing import Any, TypeVar

import aiosqlite

T = TypeVar("T")
_Job = tuple[Callable[[Connection], Any], Future[Any]]


class Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[aiosqlite.Connection] = []
        self._waiting: deque[_Job] = deque()

    def add(self, connection: aiosqlite.Connection) -> None:
        self._idle.append(connection)

    def submit(self, work: Callable[[Connection], T]) -> Future[T]:
        future = Future[T]()
        future.set_running_or_notify_cancel()  # it cannot be withdrawn
        with self._lock:
            self._waiting.append((work, future))
            if self._idle:
                connection = self._idle.pop()
                # aiosqlite has no public way to run a function on its thread, so its minor version is pinned.
                connection._tx.put_nowait((None, lambda: self._work_off(connection)))
        return future

    def _work_off(self, connection: aiosqlite.Connection) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    return self._idle.append(connection)
                work, future = self._waiting.popleft()
            try:
                result = work(connection._conn)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)
