"""A server starts on an empty database or on exactly the declared schema."""

import sqlite3
from contextlib import closing, suppress

import pytest
import trio

from greenroom_storage import admission
from greenroom_storage.database import open_database, save
from greenroom_storage.errors import Corrupt, SetupError
from greenroom_storage.records.access import Grant

BY_KIND = "DROP INDEX credentials_by_kind; CREATE {}INDEX credentials_by_kind ON credentials ({})"
BY_EXPIRY = "DROP INDEX credentials_by_expiry; CREATE INDEX credentials_by_expiry ON credentials (expires_at)"
BOTH = {
    "ALTER TABLE grants ADD COLUMN note TEXT": "the column note of grants is unknown",
    "ALTER TABLE credentials DROP COLUMN label": "the column label of credentials is missing",
    "CREATE TABLE notes (id TEXT PRIMARY KEY)": "the table notes is unknown",
    "DROP TABLE credentials": "the table credentials is missing",
    "CREATE VIEW owners AS SELECT actor FROM grants": "the view owners is unknown",
    "CREATE INDEX mine ON grants (actor)": "the index mine of grants is unknown",
    "DROP INDEX credentials_by_kind": "the index credentials_by_kind of credentials is missing",
    BY_KIND.format("UNIQUE ", "kind, created_at"): "the index credentials_by_kind of credentials is `",
    BY_KIND.format("", "kind, created_at DESC"): "the index credentials_by_kind of credentials is `",
    BY_EXPIRY: "the index credentials_by_expiry of credentials is `",
    f"{BY_EXPIRY} WHERE expires_at > 0": "the index credentials_by_expiry of credentials is `",
}


def rewritten(old, new):
    """SQLite can change little of a table, short of building it again or of this."""
    return (
        "PRAGMA writable_schema = ON;"
        f'UPDATE sqlite_master SET sql = replace(sql, "{old}", "{new}") WHERE name = \'grants\''
    )


def checked(condition):
    return (
        f"ALTER TABLE grants DROP CONSTRAINT grants_role_known, ADD CONSTRAINT grants_role_known {condition}"
    )


ROLES = "role IN ('operator', 'owner', 'reader')"
CHECK = "the check grants_role_known of grants is "
OWN = {
    "sqlite": {
        rewritten("'reader'", "'reader', 'root'"): f"{CHECK}`",
        rewritten(f", CONSTRAINT grants_role_known CHECK ({ROLES})", ""): f"{CHECK}missing",
        rewritten("actor TEXT NOT NULL", "actor TEXT"): "the column actor of grants is `actor TEXT`",
        rewritten("(tenant, actor,", "(actor, tenant,"): "the primary key of grants is `",
        rewritten("PRIMARY", "UNIQUE (role), PRIMARY"): "the constraint UNIQUE (role) of grants is unknown",
        "CREATE TRIGGER mine AFTER INSERT ON grants BEGIN SELECT 1 END": "the trigger mine is unknown",
        "DROP TRIGGER passages_added": "the trigger passages_added is missing",
    },
    "postgresql": {
        checked("CHECK (role IN ('operator', 'owner', 'reader', 'root'))"): f"{CHECK}`",
        checked(f"CHECK ({ROLES}) NOT VALID"): f"{CHECK}`NOT VALID",
        "ALTER TABLE grants DROP CONSTRAINT grants_role_known": f"{CHECK}missing",
        "ALTER TABLE grants ALTER role DROP NOT NULL": "the column role of grants is `",
        "ALTER TABLE grants ALTER role SET DEFAULT 'owner'": "the column role of grants is `",
        "ALTER TABLE grants ALTER actor TYPE TEXT": 'the column actor of grants is `TEXT COLLATE "default"',
        "ALTER TABLE heads ALTER epoch TYPE INTEGER": "the column epoch of heads is `INTEGER NOT NULL`",
        "ALTER TABLE grants DROP CONSTRAINT grants_pkey": "the primary key of grants is missing",
        "ALTER TABLE heads ADD CONSTRAINT mine FOREIGN KEY (session_id) REFERENCES sessions": (
            "the constraint mine of heads is unknown"
        ),
        "ALTER TABLE events SET UNLOGGED": "the table events is `UNLOGGED`",
        "CREATE TRIGGER mine BEFORE UPDATE ON grants EXECUTE FUNCTION suppress_redundant_updates_trigger()": (
            "the trigger mine of grants is unknown"
        ),
        "DROP INDEX passages_by_term; CREATE INDEX passages_by_term ON passages"
        " USING gin (to_tsvector('simple', terms))": ("the index passages_by_term of passages is `"),
    },
}
HARMLESS = {
    "sqlite": "ANALYZE",
    "postgresql": "ALTER TABLE events SET (fillfactor = 90);"
    "ALTER INDEX credentials_by_kind SET (fillfactor = 70);"
    + checked("CHECK (role = ANY (ARRAY['operator'::text, 'owner'::text, 'reader'::text]))"),
}


class RolledBack(Exception):
    pass


async def drift_after(database, script):
    """The change is rolled back."""
    found = []

    async def change(tx):
        for statement in script.split(";"):
            await tx.fetch(statement.replace("1 END", "1; END"))
        found.extend(await admission.survey(tx, database._driver, database._dialect))
        raise RolledBack

    with suppress(RolledBack):
        await database.write(change)
    return [str(drift) for drift in found]


async def refusal(url):
    with pytest.raises(SetupError) as raised:
        async with open_database(url):
            pass
    return raised.value


async def test_each_difference_is_named_and_nothing_else(database_url):
    kind = database_url.partition(":")[0]
    async with open_database(database_url) as database:
        for script, named in (BOTH | OWN[kind]).items():
            found = await drift_after(database, script)
            assert len(found) == 1 and found[0].startswith(named), (script, found)
        assert await drift_after(database, HARMLESS[kind]) == []


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ("ALTER TABLE grants ADD COLUMN note TEXT", "schema_drift", "the column note of grants is unknown"),
        ("UPDATE greenroom_format SET version = 99", "database_format", "has format 99"),
        ("DELETE FROM greenroom_store", "database_format", "greenroom_store"),
        ("DROP TABLE greenroom_format", "database_foreign", "such as the table actions"),
    ],
)
async def test_a_start_is_refused(database_url, change, code, words):
    async with open_database(database_url) as database:
        await database.write(lambda tx: tx.fetch(change))
    error = await refusal(database_url)
    assert error.code == code and words in error.message


async def test_mistakes_in_setting_up_postgres_are_named(cluster):
    cluster.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    cluster.execute("CREATE ROLE plain LOGIN")
    with cluster.new_database() as url:
        cluster.execute(f"GRANT USAGE ON SCHEMA {url.rpartition('=')[2]} TO plain")
        for wrong, words in [
            (cluster.url("latin"), "encoding is LATIN1"),
            (f"{url}_absent", "names no schema"),
            (url.replace("greenroom@", "plain@"), "permission denied for schema"),
            (url.replace("greenroom@", "greenroom:hunter2/x@"), "Percent-encode"),
        ]:
            error = await refusal(wrong)
            assert error.code == "database_unusable" and words in error.message
            assert "hunter2" not in error.message


async def test_another_programs_file_is_left_byte_for_byte(tmp_path):
    file = tmp_path / "theirs.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = file.read_bytes()
    assert (await refusal(f"sqlite:///{file}")).code == "database_foreign"
    assert file.read_bytes() == before and list(tmp_path.iterdir()) == [file]


async def test_a_check_refuses_an_unknown_word(database_url):
    async with open_database(database_url) as database:
        with pytest.raises(Corrupt, match="grants_role_known"):
            await database.write(save, [Grant("t", "a", "w", "root")])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_nodes_that_start_together_make_one_store(database_url):
    ids = []

    async def start():
        async with open_database(database_url) as database:
            ids.append(database.store.id)

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(start)
    await start()
    assert ids == ids[:1] * 4
