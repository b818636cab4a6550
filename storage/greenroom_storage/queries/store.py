"""The store's identity, and what a restore does to it."""

from msgspec.structs import astuple

from ..drivers import Transaction
from ..errors import SetupError
from ..schema import TABLES
from ..schema.format import STORE, Store
from ..schema.heads import UNFINISHED
from ..values import new_id
from . import queue

MARK_RESTORED = f"UPDATE {STORE.name} SET origin = 'backup'"


async def get(tx: Transaction) -> Store:
    if len(stores := STORE.decode(await tx.fetch(STORE.select))) != 1:
        raise SetupError("database_format", f"The table {STORE.name} must have one row. Restore a backup.")
    return stores[0]


async def create(tx: Transaction, origin_query: str) -> Store:
    [(origin,)] = await tx.fetch(origin_query)
    store_id = new_id("store")
    return await _save(tx, Store(store_id, store_id, origin))


async def mark_restored(tx: Transaction) -> None:
    """The next start takes the store for a restored one."""
    if await tx.fetch("SELECT 1 FROM nodes WHERE lease_until > {now}"):
        raise SetupError("database_in_use", "A node is running on this database. Stop every node first.")
    await tx.fetch(MARK_RESTORED)


async def take_up(tx: Transaction, origin_query: str) -> Store:
    """At a start. A store that is not where it last started is a copy, and its original may have gone on."""
    store, [(origin,)] = await get(tx), await tx.fetch(origin_query)
    if store.origin == origin:
        return store
    for table in TABLES.values():
        if table.transient:
            await tx.fetch(f"DELETE FROM {table.name}")
    # The original may have run what the copy still has ahead of it.
    unfinished = f"SELECT session_id, active_sequence FROM heads WHERE {UNFINISHED}"
    await tx.fetch(
        f"UPDATE turns SET resumes_left = 0 WHERE (session_id, accepted_sequence) IN ({unfinished})"
    )
    await tx.fetch("UPDATE journal_heads SET lease_until = 0 WHERE NOT sealed AND owner_epoch IS NULL")
    await queue.pause_all(tx)
    return await _save(tx, Store(store.lineage, new_id("store"), origin))


async def _save(tx: Transaction, store: Store) -> Store:
    await tx.fetch(STORE.save, *astuple(store))
    return store
