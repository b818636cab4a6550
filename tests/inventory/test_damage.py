"""Each kind of damage is caught, and named with its Session and its table."""

import shutil
from contextlib import asynccontextmanager

import pytest

from greenroom_storage.queries import audit
from greenroom_storage.schema import TABLES
from tests.support.api import refusal
from tests.support.inventory import assert_clean, blockers

from .scene import SETTINGS, populate

ANSWER = "role = 'assistant' AND type = 'message'"
BYTES = {"sqlite": "CAST(REPLACE(CAST({} AS TEXT), '{}', '{}') AS BLOB)"}
BYTES["postgresql"] = "convert_to(REPLACE(convert_from({}, 'UTF8'), '{}', '{}'), 'UTF8')"

# The Session, the table to change, the change (None deletes), the rows, and a blocker that must follow.
DAMAGE = [
    ("talker", "heads", None, "TRUE", "sessions missing_row"),
    ("talker", "sessions", "audience = 'actor:other'", "TRUE", "sessions scope_mismatch"),
    ("talker", "sessions", "parent_id = 'nobody'", "TRUE", "sessions foreign_reference"),
    ("talker", "sessions", None, "TRUE", "events orphan"),
    ("talker", "operations", "tenant = 'other'", "TRUE", "operations scope_mismatch"),
    ("talker", "events", None, "first_sequence = 1", "events log_gap"),
    ("talker", "heads", "last_sequence = last_sequence + 1", "TRUE", "heads log_gap"),
    ("talker", "events", ("body", "[", "{"), "first_sequence = 1", "events malformed_row"),
    ("talker", "events", ("body", '"49,"', '"94,"'), "TRUE", "items message_mismatch"),
    ("talker", "items", ("parts", "48,49", "49,48"), ANSWER, "items message_mismatch"),
    ("talker", "items", None, "role = 'user'", "items missing_row"),
    ("talker", "items", "id = id || 'x'", "role = 'user'", "items orphan"),
    ("talker", "items", "last_sequence = 9999", "role = 'user'", "items message_mismatch"),
    ("talker", "milestones", "turn_id = turn_id || 'x'", "TRUE", "milestones foreign_reference"),
    ("talker", "turns", "completed_at = NULL", "TRUE", "turns state_mismatch"),
    ("talker", "resources", ("body", "long", "lung"), "TRUE", "resources digest_mismatch"),
    ("talker", "resources", "size = 1", "TRUE", "resources length_mismatch"),
    ("talker", "resources", "kind = 'mystery'", "TRUE", "resource_references unknown_kind"),
    ("talker", "resource_references", None, "TRUE", "resources orphan"),
    ("talker", "resource_references", "owner_kind = 'journal'", "TRUE", "resource_references orphan"),
    ("talker", "resources", "session_id = '{runner}'", "TRUE", "resource_references foreign_reference"),
    ("busy", "chunks", "text = 'so fat'", "TRUE", "items message_mismatch"),
    ("busy", "chunks", "item_id = 'other'", "TRUE", "chunks orphan"),
    ("busy", "queued_inputs", None, "TRUE", "sessions count_mismatch"),
    ("runner", "resource_references", None, "owner_kind = 'action'", "actions missing_reference"),
    ("runner", "resource_references", None, "owner_kind = 'journal'", "journal missing_reference"),
    ("runner", "tool_results", None, "TRUE", "publications missing_row"),
    ("runner", "output_usage", "size = size + 1", "TRUE", "output_usage usage_mismatch"),
    ("fork", "artifacts", None, "TRUE", "segments orphan"),
    ("worked", "journal", None, "revision = 3", "journal journal_gap"),
    ("worked", "journal", None, "revision = 6", "journal_heads journal_gap"),
    ("worked", "journal", "commit_digest = record_digest", "revision = 5", "journal journal_chain"),
    ("worked", "journal", ("lines", "note", "nose"), "revision = 6", "journal digest_mismatch"),
    ("worked", "journal", "operation = 'other'", "revision = 6", "journal malformed_journal"),
    ("worked", "page_digests", "digest = 'x'", "revision = 2", "journal snapshot_mismatch"),
    ("worked", "snapshots", "activation_epoch = 9", "TRUE", "snapshots snapshot_mismatch"),
    ("worked", "snapshots", None, "TRUE", "resource_references orphan"),
    ("worked", "publications", "tenant = 'other'", "TRUE", "publications scope_mismatch"),
    ("worked", "segments", None, "ordinal = 1", "artifacts length_mismatch"),
    ("worked", "segments", None, "ordinal = 1", "blobs orphan"),
    ("worked", "artifacts", "digest = 'x'", "stream = 'stdout'", "artifacts digest_mismatch"),
    ("gone", "retirements", None, "TRUE", "sessions state_mismatch"),
]


@pytest.fixture
async def server(serve):
    async with serve(**SETTINGS) as server:
        yield server


@asynccontextmanager
async def changed(database, name, statement):
    [table] = [table for table in TABLES.values() if table.name == name]
    rows = await database.read(lambda tx: tx.fetch(table.select))

    async def undo(tx):
        await tx.fetch(f"DELETE FROM {name}")
        await tx.execute_many(table.insert, rows)

    await database.write(lambda tx: tx.fetch(statement))
    yield
    await database.write(undo)


async def named(server, session=None):
    report = await server.core.inventory.check(session)
    assert report.blockers == sorted(report.blockers)
    return {(blocker.session_id, f"{blocker.table} {blocker.code}") for blocker in report.blockers}


@pytest.mark.slow_on_postgres
async def test_damaged_rows_are_named(server, database_url):
    scene, missed = vars(await populate(server)), []
    await assert_clean(server.api)
    for who, table, change, rows, expected in DAMAGE:
        if isinstance(change, tuple):
            change = f"{change[0]} = {BYTES[database_url.partition(':')[0]].format(*change)}"
        else:
            change = change and change.format(**scene)
        verb = f"UPDATE {table} SET {change}" if change else f"DELETE FROM {table}"
        where = f"{'id' if table == 'sessions' else 'session_id'} = '{scene[who]}' AND {rows}"
        async with changed(server.database, table, f"{verb} WHERE {where}"):
            alone = table not in ("sessions", "operations")
            if (scene[who], expected) not in (found := await named(server, scene[who] if alone else None)):
                missed.append((verb, rows, expected, found))
    assert missed == []

    async with changed(
        server.database,
        "actions",
        f"UPDATE actions SET session_id = '{scene['gone']}' WHERE session_id = '{scene['fork']}'",
    ):
        assert (scene["gone"], "actions leftover") in await named(server)
    await assert_clean(server.api)


@pytest.mark.slow_on_postgres
async def test_damaged_and_ownerless_files_are_named(server, tmp_path, monkeypatch):
    scene, data = await populate(server), tmp_path / "data"
    flipped, missing, _ = sorted((data / "blobs" / scene.worked).iterdir())
    flipped.write_bytes(b"One ")
    missing.unlink()
    for owner in scene.talker, scene.gone, "nobody":
        server.core.blobs.put((owner, "stray"), b"x")
    (data / "sessions/nobody").mkdir()
    expected = [
        (scene.worked, "blobs", flipped.name, "digest_mismatch"),
        (scene.worked, "blobs", missing.name, "missing_blob"),
        *((owner, "blobs", "stray", "orphan") for owner in (scene.talker, scene.gone, "nobody")),
        ("nobody", "folders", "", "orphan"),
    ]
    found = await blockers(server.api)
    assert [(b["session_id"], b["table"], b["key"], b["code"]) for b in found] == sorted(expected)

    monkeypatch.setattr(audit, "MAX_BYTES", 0)  # little more than a row at a time
    assert await blockers(server.api) == found
    for session in vars(scene).values():
        assert await blockers(server.api, session) == [b for b in found if b["session_id"] == session]

    unfinished = await server.core.inventory.check(scene.busy, settled=True)
    assert [(blocker.table, blocker.code) for blocker in unfinished.blockers] == [("heads", "unsettled")]

    shutil.rmtree(data / "blobs/.greenroom")
    assert await named(server) == {("", "store blobs_mismatch")}


async def test_a_changed_schema_is_named(server, database_url):
    changes = ["ALTER TABLE items ADD COLUMN note TEXT"]
    if database_url.startswith("sqlite"):
        changes += [
            "PRAGMA writable_schema = ON",
            "UPDATE sqlite_master SET sql = replace(sql, 'reader', 'root')",
        ]
    else:
        changes += [
            "ALTER TABLE grants DROP CONSTRAINT grants_role_known",
            "ALTER TABLE grants ADD CONSTRAINT grants_role_known CHECK (role <> '')",
        ]
    for change in changes:
        await server.database.write(lambda tx, change=change: tx.fetch(change))
    assert [(b["table"], b["key"], b["code"]) for b in await blockers(server.api)] == [
        ("grants", "check grants_role_known", "schema_drift"),
        ("items", "column note", "schema_drift"),
    ]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_only_the_administrator_takes_one_and_only_of_a_session_that_exists(server):
    other = await server.actor("other", role="owner")
    assert refusal(await other.get("/v1/admin/inventory"))[0] == 403
    for stream in "true", "false":
        response = await server.api.get("/v1/admin/inventory", params={"session_id": "*", "stream": stream})
        assert refusal(response) == (404, "session_not_found")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_table_that_sqlite_cannot_read_is_named(server):
    await server.api.create()
    await server.database.write(lambda tx: tx.fetch("UPDATE operations SET actor = CAST(x'ff41' AS TEXT)"))
    assert await named(server) == {("", "operations database_damaged")}
