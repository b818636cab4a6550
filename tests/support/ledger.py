"""Records the SQL that a node sends, on either driver."""

import re
from contextlib import contextmanager

from greenroom_storage.drivers.postgres import PostgresTransaction
from greenroom_storage.drivers.sqlite import SqliteTransaction

# A node on PostgreSQL renews its lease and looks for work on a timer, whatever a test is doing.
_CLUSTER = re.compile(r"^WITH renewed|^SELECT \(SELECT id FROM nodes.* IS NULL$")
_INDEXER = re.compile(r"\bunindexed\b|INTO passages")  # so does the search indexer


@contextmanager
def ledger(monkeypatch):
    """Yields a growing list of `(sql, args)`, in the queries' own spelling and without BEGIN or COMMIT.

    A statement that runs for many rows is one entry, and its `args` are those rows.
    """
    statements = []

    def record(transaction, name):
        run = getattr(transaction, name)

        async def recorded(self, sql, *args):
            if not _CLUSTER.search(sql) and not _INDEXER.search(sql):
                statements.append((sql, args if name == "fetch" else args[0]))
            return await run(self, sql, *args)

        patch.setattr(transaction, name, recorded)

    with monkeypatch.context() as patch:
        for transaction in SqliteTransaction, PostgresTransaction:
            record(transaction, "fetch")
            record(transaction, "execute_many")
        yield statements


def writes(statements):
    return [sql for sql, _ in statements if not sql.lstrip().startswith("SELECT") or "FOR UPDATE" in sql]
