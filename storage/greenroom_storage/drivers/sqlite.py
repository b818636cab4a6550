"""SQLite in WAL mode: one writing connection that syncs every commit, and a few readers."""

import asyncio
import fcntl
import functools
import os
import re
import sqlite3
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from itertools import chain
from pathlib import Path
from typing import Any, cast

import aiosqlite
import msgspec

from ..errors import Corrupt, SetupError, Unavailable
from ..table import Row
from . import Mode, T, Transaction, constraint_violated, disk_full, unavailable
from .sqlite_erasure import CHECKPOINT_PAGES, Sweep
from .sqlite_pool import Pool

READERS = 2  # more would only fight over the GIL
MAX_VALUES = 4096  # in one INSERT, before rounding
WAL_LIMIT = 64 * 2**20  # what the WAL shrinks back to after a large write
CACHE_KIB = 16 * 2**10  # the writer's
ERASE_ATTEMPTS = 10  # at one slice, while readers are in the way
ERASE_PAUSE = 0.01  # between slices, for the other writers

_SPELLINGS = [
    (r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"\$(\d+)", r"?\1"),
    (r" FOR UPDATE( OF \w+)?", ""),  # the single writer already excludes everyone
    (r"\bGREATEST\(", "MAX("),
    (r"\bSTRING_AGG\(", "GROUP_CONCAT("),
    (r"\bLEAST\(", "MIN("),
    (r"\{now\}", "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"),
]


@functools.lru_cache(maxsize=1024)
def _translate(sql: str) -> str:
    for pattern, replacement in _SPELLINGS:
        sql = re.sub(pattern, replacement, sql)
    return sql


@functools.lru_cache(maxsize=1024)
def _insert_of_many(sql: str, width: int, count: int) -> str:
    """Rows of NULL are padding: no table's first column takes one."""
    rows = ", ".join([f"({', '.join('?' * width)})"] * count)
    return re.sub(r"VALUES \([^)]*\)", f"SELECT * FROM (VALUES {rows}) WHERE column1 IS NOT NULL", sql)


@functools.lru_cache(maxsize=1024)
def _as_one_value(sql: str, types: tuple[type, ...]) -> tuple[str, list[int]]:
    """The statement, and its columns of bytes. SQLite keeps a subquery's order for such an aggregate."""
    names = [f"c{number}" for number in range(len(types))]
    blobs = [number for number, kind in enumerate(types) if kind is bytes]
    values = [f"CAST({name} AS TEXT)" if number in blobs else name for number, name in enumerate(names)]
    found = f"WITH found({', '.join(names)}) AS ({sql}) SELECT * FROM found"
    return f"SELECT json_group_array(json_array({', '.join(values)})) FROM ({found})", blobs


class SqliteTransaction:
    """Its methods block instead of suspending, since it lives on the connection's own thread."""

    dialect = "sqlite"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        values = [msgspec.json.encode(arg).decode() if isinstance(arg, list) else arg for arg in args]
        return self._connection.execute(_translate(sql), values).fetchall()

    async def fetch_wide(self, types: tuple[type, ...], sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        # Python gives up the GIL for each value that it reads, so they all come as one.
        statement, blobs = _as_one_value(sql, types)
        ((packed,),) = await self.fetch(statement, *args)
        rows: list[list[Any]] = msgspec.json.decode(packed)
        for column in blobs:
            for row in rows:
                if (text := row[column]) is not None:
                    row[column] = text.encode()
        return rows

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) < 2 or " VALUES " not in sql:
            self._connection.executemany(_translate(sql), rows)
            return
        # `executemany` gives up the GIL twice a row, and a busy Trio is slow to give it back.
        width = len(rows[0])
        for start in range(0, len(rows), most := MAX_VALUES // width):
            some = rows[start : start + most]
            # Rounded up to few sizes, so that few statements are compiled.
            step = 1 << max(len(some).bit_length() - 3, 0)
            count = -(-len(some) // step) * step
            values = [*chain.from_iterable(some), *[None] * (width * (count - len(some)))]
            self._connection.execute(_insert_of_many(sql, width, count), values)


def _transact(connection: sqlite3.Connection, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> T:
    """A whole query in one visit to the connection's thread: a visit costs more than most statements."""
    if mode != "read":
        connection.execute("BEGIN IMMEDIATE" if mode == "write" else "BEGIN")
    with connection:
        try:
            next(query(SqliteTransaction(connection)).__await__())
        except StopIteration as returned:
            return cast(T, returned.value)
        raise RuntimeError("a query may await only its transaction")


class SqliteDriver:
    column_types: Mapping[type, str] = {str: "TEXT", int: "INTEGER", bool: "INTEGER", bytes: "BLOB"}
    lock_schema = ""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        """With `read_only` it has no writer and takes no lock, so a server may be running."""
        self._path = path
        self._read_only = read_only
        self._opened = AsyncExitStack()
        self._closing = False
        self._writer = Pool()
        self._readers = Pool()

    async def open(self) -> None:
        try:
            if self._read_only:
                return await self._connect(self._readers, "SELECT COUNT(*) FROM sqlite_master;")
            self._lock_file()
            # Auto-vacuum gives a collected Session's pages back to the file system.
            await self._connect(
                self._writer,
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                f"PRAGMA journal_size_limit = {WAL_LIMIT}; PRAGMA secure_delete = ON;"
                f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}; PRAGMA cache_size = -{CACHE_KIB};",
            )
            for _ in range(READERS):
                await self._connect(self._readers, "PRAGMA query_only = ON;")
        except (OSError, sqlite3.Error) as error:
            raise SetupError(
                "database_unusable", f"Cannot open the database {self._path}: {error}."
            ) from error

    def _lock_file(self) -> None:
        path = self._path.resolve()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        self._opened.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                "database_in_use",
                f"Another Greenroom server is using {self._path}. Stop it, or choose another --data-dir.",
            ) from None
        # Open until the connections are closed: closing any descriptor of a file ends all our locks on it.
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        self._opened.callback(os.close, self._descriptor)

    async def _connect(self, pool: Pool, pragmas: str) -> None:
        uri = f"{self._path.resolve().as_uri()}?mode={'ro' if self._read_only else 'rw'}"
        connection = aiosqlite.connect(uri, uri=True, isolation_level=None, cached_statements=256)
        try:
            await connection
        except sqlite3.Error:
            await asyncio.to_thread(connection._thread.join)  # its last act needs our loop
            raise
        self._opened.push_async_callback(connection.close)  # which waits for its thread's work
        await connection.executescript(pragmas)
        pool.add(connection)

    async def close(self) -> None:
        self._closing = True
        await self._opened.aclose()

    def submit(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> Future[T]:
        assert not (self._read_only and mode == "write")
        pool = self._writer if mode == "write" else self._readers
        return pool.submit(lambda connection: _naming_errors(_transact, connection, mode, query))

    def erase(self) -> Iterator[Coroutine[Any, Any, None]]:
        sweep = Sweep(self._path.resolve(), self._descriptor)
        while not sweep.done:
            yield self._advance(sweep)

    async def _advance(self, sweep: Sweep) -> None:
        going_on = False
        try:
            for attempt in range(ERASE_ATTEMPTS):
                await asyncio.sleep(ERASE_PAUSE * (1 + 10 * attempt))
                if await self._on_writer(sweep.advance):
                    going_on = not sweep.done
                    return
            raise Unavailable("storage_unavailable", "A long read, such as a backup, keeps the WAL in use.")
        except OSError as error:
            raise unavailable(error) from error
        finally:
            if not going_on and not self._closing:  # or it would wait for ever for the writer
                await self._on_writer(sweep.close)

    async def _on_writer(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.wrap_future(self._writer.submit(functools.partial(_naming_errors, work)))


def _naming_errors(work: Callable[..., T], *args: object) -> T:
    try:
        return work(*args)
    except sqlite3.IntegrityError as error:
        raise constraint_violated(error) from error
    except sqlite3.OperationalError as error:
        if not hasattr(error, "sqlite_errorcode"):  # Python's own, and it quotes the text
            message = "The database is damaged: some text is not UTF-8. Restore a backup."
            raise Corrupt("database_damaged", message) from error
        if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # a fault in our SQL
            raise
        raise (
            disk_full() if error.sqlite_errorcode == sqlite3.SQLITE_FULL else unavailable(error)
        ) from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise Corrupt("database_damaged", f"The database is damaged: {error}. Restore a backup.") from error
