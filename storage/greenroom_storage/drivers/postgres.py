"""PostgreSQL through asyncpg: a pool, a connection for the lease, and one for notifications."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import asyncpg

from ..errors import SetupError
from ..table import Row
from ..values import new_id
from . import Mode, T, Transaction, constraint_violated, disk_full, unavailable

POOL_SIZE = 8
CONNECT_TIMEOUT = 10
STATEMENT_TIMEOUT = 60
ASIDE_TIMEOUT = 5  # also how long a connection that died without a word goes unnoticed
CLOSE_TIMEOUT = 5

_NOW = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
_ABOUT = "SELECT ARRAY[current_setting('server_encoding'), CAST(current_schema() AS TEXT)]"
_ENCODINGS = ("UTF8", "SQL_ASCII")  # the second keeps bytes as they come
_BEGIN = {
    "write": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "snapshot": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
}
# Every query is written for an index. Left to its statistics, the planner scans tables that were small
# when it last looked, and keeps that plan while they grow.
_SETTINGS = {"jit": "off"} | {
    f"enable_{plan}": "off" for plan in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort")
}
_TRANSIENT = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,  # a standby that is about to be promoted
)

Pooled: TypeAlias = "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"


class PostgresTransaction:
    dialect = "postgres"

    def __init__(self, connection: Pooled) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        return [tuple(row) for row in await self._connection.fetch(sql.replace("{now}", _NOW), *args)]

    async def fetch_wide(self, types: tuple[type, ...], sql: str, *args: Any) -> Sequence[Row]:
        return await self.fetch(sql, *args)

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
    lock_schema = "SELECT pg_advisory_xact_lock(hashtext('greenroom schema'), hashtext(current_schema()))"

    def __init__(self, url: str) -> None:
        self.node_id = new_id("node")
        self.lease: float = STATEMENT_TIMEOUT
        self._url = url
        self._pools: list[asyncpg.Pool[asyncpg.Record]] = []
        self._listener: asyncpg.Connection[asyncpg.Record] | None = None
        self._channel = ""
        self._busy: set[Pooled] = set()

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._pool = await self._open_pool(POOL_SIZE, STATEMENT_TIMEOUT)
            self._aside = await self._open_pool(1, ASIDE_TIMEOUT)
            encoding, schema = await self._pool.fetchval(_ABOUT)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise _unusable(f"Cannot connect to PostgreSQL: {error}. Check the database URL.") from error
        except ValueError:  # its text may quote the password
            raise _unusable(
                "The database URL is malformed. Percent-encode / # ? and @ in a password."
            ) from None
        if encoding not in _ENCODINGS:
            raise _unusable(f"The database's encoding is {encoding}. Make one with `createdb -E UTF8`.")
        if schema is None:
            raise _unusable("The search_path names no schema that this role may use. Create or grant one.")

    async def _open_pool(self, size: int, timeout: float) -> "asyncpg.Pool[asyncpg.Record]":
        pool = await asyncpg.create_pool(
            self._url, min_size=0, max_size=size, reset=_keep_state, **self._connecting(timeout)
        )
        self._pools.append(pool)
        return pool

    def _connecting(self, timeout: float) -> dict[str, Any]:
        return {
            "timeout": min(timeout, CONNECT_TIMEOUT),
            "command_timeout": timeout,
            "server_settings": _SETTINGS | {"application_name": f"greenroom {self.node_id}"},
        }

    async def close(self) -> None:
        self._drop_listener()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await asyncio.gather(*(pool.close() for pool in self._pools))

    def submit(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(self._run(mode, query), self._loop)

    async def _run(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> T:
        with _named_errors():
            async with self._pool.acquire() as connection:
                self._busy.add(connection)
                try:
                    return await self._transact(connection, mode, query)
                except AttributeError as error:  # asyncpg's, if it is hung up on between two of its steps
                    if connection in self._busy:
                        raise
                    raise ConnectionAbortedError("connection is closed") from error
                finally:
                    self._busy.discard(connection)

    async def _transact(
        self, connection: Pooled, mode: Mode, query: Callable[[Transaction], Awaitable[T]]
    ) -> T:
        if mode == "read":
            return await query(PostgresTransaction(connection))
        begin = _BEGIN[mode]
        if mode == "write":
            begin += f"; SET LOCAL idle_in_transaction_session_timeout = {self.lease * 1000:.0f}"
        await connection.execute(begin)
        try:
            result = await query(PostgresTransaction(connection))
        except BaseException:
            await connection.execute("ROLLBACK")
            raise
        await connection.execute("COMMIT")
        return result

    def erase(self) -> Iterator[Coroutine[Any, Any, None]]:
        return iter(())

    async def run_aside(self, query: Callable[[Transaction], Awaitable[T]]) -> T:
        with _named_errors():
            async with self._aside.acquire(timeout=ASIDE_TIMEOUT) as connection:
                try:
                    return await query(PostgresTransaction(connection))
                except TimeoutError:
                    connection.terminate()
                    raise

    async def listen(self, on_payload: Callable[[str], None]) -> None:
        self._drop_listener()
        with self._dropping_listener():
            self._listener = listener = await asyncpg.connect(self._url, **self._connecting(ASIDE_TIMEOUT))
            await listener.execute("SET synchronous_commit = off")  # a hint is not worth a sync
            self._channel = await listener.fetchval("SELECT 'greenroom_' || md5(current_schema())")
            await listener.add_listener(self._channel, lambda _, __, ___, payload: on_payload(str(payload)))

    async def notify(self, payloads: list[str]) -> None:
        assert self._listener is not None
        with self._dropping_listener():
            await self._listener.execute(
                "SELECT pg_notify($1, payload) FROM unnest(CAST($2 AS TEXT[])) AS payload",
                self._channel,
                payloads,
            )

    async def hang_up(self) -> None:
        busy, self._busy = self._busy, set()
        for connection in busy:
            with suppress(asyncpg.InterfaceError):  # it has broken already
                connection.terminate()
        await self._pool.expire_connections()

    async def evict(self, node_id: str) -> None:
        # The idle timeout misses a node that was stopped half-way through sending or receiving a statement.
        sql = (
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = $1 AND usename = current_user"
        )
        await self.run_aside(lambda tx: tx.fetch(sql, f"greenroom {node_id}"))

    @contextmanager
    def _dropping_listener(self) -> Iterator[None]:
        try:
            with _named_errors():
                yield
        except BaseException:
            self._drop_listener()
            raise

    def _drop_listener(self) -> None:
        if self._listener is not None:
            self._listener.terminate()
            self._listener = None


def _unusable(message: str) -> SetupError:
    return SetupError("database_unusable", message)


@contextmanager
def _named_errors() -> Iterator[None]:
    try:
        yield
    except asyncpg.IntegrityConstraintViolationError as error:
        raise constraint_violated(error) from error
    except asyncpg.DiskFullError as error:
        raise disk_full() from error
    except asyncpg.InsufficientPrivilegeError as error:
        raise _unusable(f"PostgreSQL refuses: {error}. Make the role the owner of its schema.") from error
    except _TRANSIENT as error:
        raise unavailable(error) from error
