"""The database as Trio code sees it. Each call crosses to the database thread once.

A *query* is `async def query(tx, ...)`. It runs off Trio's thread, so it may await only other
queries and must not touch Trio's objects.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import trio
from msgspec.structs import astuple

from . import admission
from .bridge import Bridge, open_asyncio_loop
from .dialects import Dialect
from .dialects.postgres import Postgres
from .dialects.sqlite import Sqlite
from .drivers import Driver, Mode, SharedDriver, Transaction
from .errors import SetupError
from .link import Link
from .paths import expand_home
from .queries import store
from .records import Record
from .schema import TABLES
from .schema.format import Store
from .table import Row

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[Transaction, P], Awaitable[T]]


class Database:
    store: Store

    def __init__(self, driver: Driver, dialect: Dialect, bridge: Bridge) -> None:
        self._driver = driver
        self._dialect = dialect
        self._bridge = bridge
        self.link = Link(driver, bridge) if isinstance(driver, SharedDriver) else None

    async def read(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Each statement sees the latest commit."""
        return await self._run("read", lambda tx: query(tx, *args, **kwargs))

    async def snapshot(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """All statements see the same commit."""
        return await self._run("snapshot", lambda tx: query(tx, *args, **kwargs))

    async def write(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """One transaction, durable on return. Cancellation waits for it, so the outcome is known."""
        with trio.CancelScope(shield=True):
            return await self._run("write", lambda tx: query(tx, *args, **kwargs))
        raise AssertionError("unreachable: nothing cancels that scope")

    async def drift(self) -> list[admission.Drift] | None:
        return await self.snapshot(admission.survey, self._driver, self._dialect)

    async def erase(self) -> None:
        """Leave no trace of deleted rows in a SQLite database's files. It reads them whole, in slices."""
        for step in self._driver.erase():
            await self._bridge.call(step)

    async def ping(self) -> None:
        await self._run("read", lambda tx: tx.fetch("SELECT 1"))

    async def _run(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> T:
        return await self._bridge.wait(self._driver.submit(mode, query))


async def save(tx: Transaction, records: Iterable[Record]) -> None:
    """Write records of any tables, with one statement for each table."""
    rows: dict[type[Record], list[Row]] = {}
    for record in records:
        rows.setdefault(type(record), []).append(astuple(record))
    for kind, values in rows.items():
        await tx.execute_many(TABLES[kind].save, values)


def sqlite_path(url: str) -> Path | None:
    """The file that a `sqlite:///relative` or `sqlite:////absolute` URL names."""
    path = url.removeprefix("sqlite:///")
    return expand_home(path) if path and path != url else None


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    """Connect, and create the schema if the database is empty."""
    if (path := sqlite_path(url)) and path.is_file():
        # SQLite's writer changes the file's header as it connects, so a reader looks first.
        async with _connect(url, read_only=True) as reader:
            admission.refuse(await reader.drift())
    async with _connect(url, read_only=False) as database:
        database.store = await database.write(admission.admit, database._driver, database._dialect)
        yield database


@asynccontextmanager
async def open_to_read(url: str) -> AsyncIterator[Database]:
    """Connect, whether or not a server runs, and write nothing. The schema may have drifted."""
    async with _connect(url, read_only=True) as database:
        if await database.drift() is None:
            raise SetupError("database_empty", "The database is empty: no server has started on it.")
        database.store = await database.read(store.get)
        yield database


@asynccontextmanager
async def _connect(url: str, *, read_only: bool) -> AsyncIterator[Database]:
    driver, dialect = _driver_for(url, read_only)
    async with open_asyncio_loop("greenroom-database") as loop:
        bridge = Bridge(loop)
        trio.lowlevel.add_instrument(bridge)
        try:
            with trio.CancelScope(shield=True):
                await bridge.call(driver.open())
            yield Database(driver, dialect, bridge)
        finally:
            with trio.CancelScope(shield=True):
                await bridge.call(driver.close())
            trio.lowlevel.remove_instrument(bridge)


def _driver_for(url: str, read_only: bool) -> tuple[Driver, Dialect]:
    # Imported on demand, so that a start pays for one driver only.
    if path := sqlite_path(url):
        from .drivers.sqlite import SqliteDriver

        return SqliteDriver(path, read_only=read_only), Sqlite()
    if url.startswith(("postgresql://", "postgres://")):
        from .drivers.postgres import PostgresDriver

        return PostgresDriver(url), Postgres()
    raise SetupError("database_unusable", "The database URL must start with sqlite:/// or postgresql://.")
