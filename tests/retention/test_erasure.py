"""SQLite's files, on a table whose rows grow, shrink and move as Sessions' rows do."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

from greenroom_storage.database import open_database
from greenroom_storage.drivers import sqlite, sqlite_erasure
from greenroom_storage.errors import Corrupt, Unavailable

from .test_collection import files_with


def mark(owner):
    return f"<mark{owner}>"


async def churn(tx, rng, model, owners, count):
    for _ in range(count):
        key = rng.choice(owners), rng.randrange(300)
        if rng.random() < 0.2:
            model.pop(key, None)
            await tx.fetch("DELETE FROM t WHERE owner = $1 AND n = $2", *key)
        else:
            model[key] = mark(key[0]) * rng.choice([2, 5, 20, 60, 200] * 8 + [1500])
            sql = "INSERT INTO t VALUES ($1, $2, $3) ON CONFLICT DO UPDATE SET body = excluded.body"
            await tx.fetch(sql, *key, model[key])


@pytest.mark.parametrize("seed", [15, *(pytest.param(n, marks=pytest.mark.soak) for n in range(15))])
async def test_no_copy_of_a_deleted_row_outlives_a_sweep_with_writes_between_its_slices(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(sqlite_erasure, "SLICE_PAGES", 40)
    monkeypatch.setattr(sqlite, "ERASE_PAUSE", 0)
    rng, model, owners, missed = random.Random(seed), {}, [*range(10)], 0
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        await database.write(lambda tx: tx.fetch("CREATE TABLE t (owner, n, body, PRIMARY KEY (owner, n))"))
        await database.write(churn, rng, model, owners, 4000)
        while len(owners) > 4:
            gone = owners.pop()
            model = {key: body for key, body in model.items() if key[0] != gone}
            await database.write(lambda tx, gone=gone: tx.fetch("DELETE FROM t WHERE owner = $1", gone))
            await database.read(lambda tx: tx.fetch("PRAGMA wal_checkpoint(TRUNCATE)"))
            missed += len(await files_with(mark(gone), tmp_path))
            for step in database._driver.erase():
                await database._bridge.call(step)
                await database.write(churn, rng, model, owners, 100)
            assert await files_with(mark(gone), tmp_path) == []
        assert await database.write(lambda tx: tx.fetch("PRAGMA wal_autocheckpoint")) == [
            (sqlite.CHECKPOINT_PAGES,)
        ]
    assert missed, "SQLite left no copy, so the sweep was not put to the test"
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert {(owner, n): body for owner, n, body in connection.execute("SELECT * FROM t")} == model


async def test_a_long_reader_puts_erasure_off_and_keeps_its_view(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "ERASE_ATTEMPTS", 2)
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        await database.write(lambda tx: tx.fetch("CREATE TABLE t AS SELECT '<mark' || '0>' AS body"))
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM t").fetchall()
            await database.write(lambda tx: tx.fetch("DELETE FROM t"))
            with pytest.raises(Unavailable, match="backup"):
                await database.erase()
            assert reader.execute("SELECT * FROM t").fetchall() == [(mark(0),)]
        assert await database.write(lambda tx: tx.fetch("PRAGMA wal_autocheckpoint")) == [
            (sqlite.CHECKPOINT_PAGES,)
        ]
        await database.erase()
        assert await files_with(mark(0), tmp_path) == []


async def test_a_file_that_was_made_without_auto_vacuum_is_erased_too(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript("CREATE TABLE t (body); DROP TABLE t")
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        assert await database.write(lambda tx: tx.fetch("PRAGMA auto_vacuum")) == [(0,)]
        await database.write(lambda tx: tx.fetch("CREATE TABLE t AS SELECT '<mark' || '0>' AS body"))
        await database.write(lambda tx: tx.fetch("DELETE FROM t"))
        await database.erase()
        assert await database.write(lambda tx: tx.fetch("PRAGMA auto_vacuum")) == [(1,)]
        assert await files_with(mark(0), tmp_path) == []


async def test_a_file_whose_pages_end_in_reserved_bytes_is_erased_and_stays_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript("PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL; VACUUM")
    empty = bytearray((tmp_path / "db").read_bytes())
    empty[20], empty[105:107] = 12, (1024 - 12).to_bytes(2)
    (tmp_path / "db").write_bytes(empty)
    rng, model = random.Random(1), {}
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        await database.write(lambda tx: tx.fetch("CREATE TABLE t (owner, n, body, PRIMARY KEY (owner, n))"))
        await database.write(churn, rng, model, [0, 1, 2], 2000)
        await database.write(lambda tx: tx.fetch("DELETE FROM t WHERE owner = 0"))
        await database.erase()
        assert await files_with(mark(0), tmp_path) == []
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        kept = {(owner, n): body for owner, n, body in connection.execute("SELECT * FROM t")}
    assert kept == {key: body for key, body in model.items() if key[0]}


async def test_a_damaged_page_is_named_and_keeps_its_rows(tmp_path):
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        await database.write(lambda tx: tx.fetch("CREATE TABLE t AS SELECT '<mark' || '0>' AS body"))
        [(page,)] = await database.read(
            lambda tx: tx.fetch("SELECT rootpage FROM sqlite_master WHERE name = 't'")
        )
        await database.erase()
        os.pwrite(database._driver._descriptor, (4096).to_bytes(2), (page - 1) * 4096 + 5)  # "no content"
        with pytest.raises(Corrupt, match=f"page {page} "):
            await database.erase()
        assert await files_with(mark(0), tmp_path)
