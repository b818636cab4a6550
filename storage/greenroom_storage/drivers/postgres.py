"""PostgreSQL through an asyncpg pool."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import asyncpg

from ..errors import SetupError
from ..table import Row
from . import Mode, T, Transaction, constraint_violated, disk_full, unavailable

POOL_SIZE = 8
CONNECT_TIMEOUT = 10
STATEMENT_TIMEOUT = 60

_NOW = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
_BEGIN = {"write": "BEGIN", "snapshot": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}
# Every query is written for an index. Left to its statistics, the planner scans tables that were small
# when it last looked, and keeps that plan while they grow.
_SETTINGS = {"application_name": "greenroom", "jit": "off"} | {
    f"enable_{plan}": "off" for plan in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort")
}
_TRANSIENT = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.InterfaceError,
)


class PostgresTransaction:
    def __init__(self, connection: "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]") -> None:
        self._connection = connection

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        return [tuple(row) for row in await self._connection.fetch(sql.replace("{now}", _NOW), *args)]

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(sql.replace("{now}", _NOW), rows)


async def _keep_state(connection: object) -> None:
    """Replaces the pool's reset, a round trip: our connections keep no state between uses."""


class PostgresDriver:
    # Byte order for text, as in SQLite, so that cursors and ties agree.
    column_types: Mapping[type, str] = {
        str: 'TEXT COLLATE "C"',
        int: "BIGINT",
        bool: "BOOLEAN",
        bytes: "BYTEA",
    }
    list_tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    lock_schema = "SELECT pg_advisory_xact_lock(hashtext('greenroom schema'), hashtext(current_schema()))"

    def __init__(self, url: str) -> None:
        self._url = url
        self._opened = AsyncExitStack()

    async def open(self) -> None:
        try:
            await self._lock_schema()
            self._pool = await asyncpg.create_pool(
                self._url,
                min_size=2,
                max_size=POOL_SIZE,
                timeout=CONNECT_TIMEOUT,
                command_timeout=STATEMENT_TIMEOUT,
                reset=_keep_state,
                server_settings=_SETTINGS,
            )
            self._opened.push_async_callback(self._pool.close)
        except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise SetupError(
                "database_unusable", f"Cannot connect to PostgreSQL: {error}. Check the database URL."
            ) from error

    async def _lock_schema(self) -> None:
        # A starting server ends every unfinished Turn, so two of them would end each other's.
        connection = await asyncpg.connect(self._url, timeout=CONNECT_TIMEOUT)
        self._opened.push_async_callback(connection.close)
        try:
            # The wait covers a killed predecessor whose connection is still being torn down.
            await connection.execute(
                "SET lock_timeout = '2s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;"
                "SELECT pg_advisory_lock(hashtext('greenroom'), hashtext(current_schema()))"
            )
        except asyncpg.LockNotAvailableError:
            raise SetupError(
                "database_in_use",
                "Another Greenroom server is using this PostgreSQL database. Stop it, or choose another one.",
            ) from None

    async def close(self) -> None:
        async with asyncio.timeout(STATEMENT_TIMEOUT):
            await self._opened.aclose()

    async def run(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> T:
        try:
            async with self._pool.acquire() as connection:
                if mode == "read":
                    return await query(PostgresTransaction(connection))
                await connection.execute(_BEGIN[mode])
                try:
                    result = await query(PostgresTransaction(connection))
                except BaseException:
                    await connection.execute("ROLLBACK")
                    raise
                await connection.execute("COMMIT")
                return result
        except asyncpg.IntegrityConstraintViolationError as error:
            raise constraint_violated(error) from error
        except asyncpg.DiskFullError as error:
            raise disk_full() from error
        except _TRANSIENT as error:
            raise unavailable(error) from error
