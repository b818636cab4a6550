"""What a driver offers. Its coroutines run on the database thread's asyncio loop.

Queries are written once, in PostgreSQL's spelling: `$1`, `= ANY($1)` with a list, `FOR UPDATE`,
`GREATEST`, `LEAST`, `STRING_AGG`, and `{now}` for the database's clock in epoch milliseconds. Drivers turn
their own errors into `Unavailable`, `Exhausted` and `Corrupt`.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from ..errors import Corrupt, Exhausted, Unavailable
from ..table import Row

T = TypeVar("T")
Mode = Literal["read", "snapshot", "write"]


class Transaction(Protocol):
    dialect: str  # "sqlite" or "postgres", for full-text search, which has no common spelling

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        """Run one statement and return its rows, if it has any."""

    async def fetch_wide(self, types: tuple[type, ...], sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        """As `fetch`, for a SELECT of many values, in columns of these types. Bytes must be UTF-8."""

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        """Run one statement for each row, in order. An INSERT must take its rows' values as they are."""


class Driver(Protocol):
    column_types: Mapping[type, str]
    lock_schema: str  # keeps other nodes from creating the schema until the transaction ends; may be empty

    async def open(self) -> None:
        """Connect, or raise `SetupError`."""

    async def close(self) -> None:
        """Wait for running transactions, then disconnect. Safe after a failed `open`."""

    def submit(self, mode: Mode, query: Callable[[Transaction], Awaitable[T]]) -> Future[T]:
        """From any thread. Commit if `query` returns, and roll back if it raises."""

    def erase(self) -> Iterator[Coroutine[Any, Any, None]]:
        """The steps that take what was deleted out of the database's files, if those are ours."""


@runtime_checkable
class SharedDriver(Protocol):
    """The driver of a database that several nodes can use at once."""

    node_id: str  # names this node's connections
    lease: float  # the database ends a transaction that this node leaves idle for so long

    async def run_aside(self, query: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run a query on a connection of its own, so that it never waits behind the others."""

    async def listen(self, on_payload: Callable[[str], None]) -> None:
        """Have every node's payloads reach `on_payload`, until `notify` fails."""

    async def notify(self, payloads: list[str]) -> None:
        """Send payloads to every listening node, this one too. Call `listen` first."""

    async def hang_up(self) -> None:
        """Fail the queries that are under way, which may be waiting on a database that is gone."""

    async def evict(self, node_id: str) -> None:
        """End another node's connections, and so its transactions and locks."""


def unavailable(cause: Exception) -> Unavailable:
    return Unavailable("storage_unavailable", f"The database did not answer ({cause}). Try again.")


def disk_full() -> Exhausted:
    return Exhausted("storage_full", "The server's disk is full. Free some space, then try again.")


def constraint_violated(cause: Exception) -> Corrupt:
    return Corrupt("constraint_violated", f"The database refused a write: {cause}")
