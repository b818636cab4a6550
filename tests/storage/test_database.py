"""The contract that both drivers keep."""

import itertools
import sqlite3
import threading

import pytest
import trio

from greenroom_http.encoders import PUBLIC
from greenroom_storage.blobs import Blobs
from greenroom_storage.database import open_database, save
from greenroom_storage.errors import Corrupt, Exhausted, SetupError
from greenroom_storage.queries import access, events
from greenroom_storage.records.access import Credential, Grant
from greenroom_storage.records.events import Deltas, Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.items import Milestone
from greenroom_storage.schema.access import CREDENTIALS, GRANTS
from greenroom_storage.schema.items import MILESTONES
from greenroom_storage.values import now_ms
from tests.support.api import eventually


@pytest.fixture
async def database(database_url):
    async with open_database(database_url) as database:
        yield database


def grant(actor, role="reader"):
    return Grant("t", actor, "w", role)


async def test_records_come_back_as_they_were_saved(database):
    key = Credential("id", "null", "key", "t", "true", "id", "id", 2**62, "é😀 '$1 {now}", delegate=True)
    await database.write(save, [key, grant("a"), grant("a", "owner")])
    assert CREDENTIALS.decode(await database.read(lambda tx: tx.fetch(CREDENTIALS.select))) == [key]
    assert await database.read(access.grants_on, "w") == [grant("a", "owner")]


async def test_one_spelling_of_sql_serves_both(database):
    actors = ["a", "B", "_", "é", "Z"]
    await database.write(save, map(grant, actors))
    sql = "SELECT actor, GREATEST(1, 2), LEAST(1, 2), {now} FROM grants"
    sql += " WHERE actor = ANY($1) ORDER BY actor FOR UPDATE"
    before = now_ms()
    rows = await database.write(lambda tx: tx.fetch(sql, actors[:4]))
    assert [row[:3] for row in rows] == [(actor, 2, 1) for actor in sorted(actors[:4])]
    assert before - 1 <= rows[0][3] <= now_ms() + 1


async def test_a_failed_write_leaves_nothing(database):
    with pytest.raises(Corrupt):
        await database.write(save, [grant("a"), Head("s", 1), Head("s", 1)])
    assert await database.read(access.grants_on, "w") == []


async def test_a_snapshot_does_not_see_later_commits(database):
    started, written = threading.Event(), threading.Event()

    async def read_twice(tx):
        first = await tx.fetch(GRANTS.select)
        started.set()
        while not written.is_set():
            await tx.fetch("SELECT 1")
        return first, await tx.fetch(GRANTS.select)

    async def write():
        await eventually(started.is_set)
        await database.write(save, [grant("a")])
        written.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        assert await database.snapshot(read_twice) == ([], [])


async def test_a_cancelled_write_still_reports_its_outcome(database):
    with trio.CancelScope() as scope:
        scope.cancel()
        await database.write(save, [grant("a")])
    assert not scope.cancelled_caught
    assert await database.read(access.grants_on, "w") == [grant("a")]


async def test_the_log_reads_from_any_cursor(database):
    batches = [
        [Event(1, 0, "a", None, {}), Deltas(2, 0, "reasoning", "t", 2, ["2", "3", "4"])],
        [Deltas(5, 0, "reasoning", "t", 2, ["5", "6"])],
        [Event(7, 0, "b", None, {"large": "x" * events.MAX_BYTES})],
        [Event(8, 0, "c", None, {})],
    ]
    await database.write(save, [Head("s", 1), *(events.to_row("s", batch) for batch in batches)])
    for after in range(9):
        for limit in 1, 2, 3, 100:
            entries, _ = await database.read(events.read, "s", after, limit)
            sequences = [n for entry in entries for n in range(entry.sequence, entry.last_sequence + 1)]
            assert sequences == list(range(after + 1, min(after + limit, 7 if after < 7 else 8) + 1))
            assert all(e.texts[0] == str(e.sequence) for e in entries if isinstance(e, Deltas))


async def test_what_is_read_to_send_looks_on_the_wire_like_what_is_decoded(database):
    batches = [
        [Deltas(1, 0, "reasoning", "t", 1, ['"],["', "\\", "雪%b"]), Event(4, 0, "a", None, {})],
        [Deltas(5, 0, "reasoning", "t", 5, ["5", "6"]), Deltas(7, 0, "output_text", "t", 7, ["\n", ","])],
        [Event(9, 0, "b", None, {}), Deltas(10, 0, "output_text", "t", 10, ["10"])],
    ]
    await database.write(save, [Head("s", 1), *(events.to_row("s", batch) for batch in batches)])
    for after, limit in itertools.product(range(10), range(1, 12)):
        sent, _ = await database.read(events.read_to_send, "s", after, limit)
        assert after < sent[-1].last_sequence <= after + limit
        decoded, _ = await database.read(events.read, "s", after, sent[-1].last_sequence - after)
        for spelling in PUBLIC, PUBLIC.asked(runs=True):
            assert spelling.sse("s", sent) == spelling.sse("s", decoded)


async def test_a_wide_read_gives_the_rows_of_a_plain_one(database):
    texts = ['"quoted\\"', "[1]", "雪\N{GRINNING FACE}\n\x01", "", "null"]
    rows = [Milestone("s", text, "a", 2**63 - 1 - n, -n, text.encode()) for n, text in enumerate(texts)]
    await database.write(save, rows)
    sql = f"{MILESTONES.select} WHERE session_id = $1 ORDER BY sequence DESC"
    for session, expected in ("s", rows), ("none", []):
        found = await database.read(lambda tx, session=session: tx.fetch_wide(MILESTONES.types, sql, session))
        assert MILESTONES.decode(found) == expected


async def refusal_to_open(url):
    with pytest.raises(SetupError) as raised:
        async with open_database(url):
            pass
    return raised.value.code


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_second_server_on_sqlite_is_refused(database, database_url):
    assert await refusal_to_open(database_url) == "database_in_use"
    await database.write(save, [grant("a")])


async def test_unusable_urls_are_named(tmp_path):
    (tmp_path / "text.db").write_text("not a database" * 100)
    for url in (
        "mysql://x",
        f"sqlite:///{tmp_path}/text.db",
        f"sqlite:///{tmp_path}",
        f"postgresql:///x?host={tmp_path}",
    ):
        assert await refusal_to_open(url) == "database_unusable"


async def test_sqlite_syncs_every_commit_and_names_a_full_disk(tmp_path):
    async with open_database(f"sqlite:///{tmp_path}/db") as database:
        assert await database.write(lambda tx: tx.fetch("PRAGMA synchronous")) == [(2,)]
        await database.write(lambda tx: tx.fetch("PRAGMA max_page_count = 1"))
        with pytest.raises(Exhausted):
            await database.write(save, [grant("x" * 100_000)])
    assert (tmp_path / "db").stat().st_mode & 0o077 == 0
    with sqlite3.connect(tmp_path / "db") as connection:
        assert connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
    connection.close()


def test_blobs_are_written_once(tmp_path):
    blobs = Blobs(tmp_path / "blobs", keep_free=0)
    blobs.put(("s", "name"), b"first")
    blobs.put(("s", "name"), b"second")
    assert blobs.get(("s", "name")) == b"first"
    assert [path.name for path in (tmp_path / "blobs/s").iterdir()] == ["name"]
    blobs.delete_session("s")
    assert blobs.get(("s", "name")) is None
