"""Going back to an older copy: from `greenroom backup` on SQLite, and from pg_dump on PostgreSQL."""

import shutil

import pytest
import trio

from greenroom import ApiError, AsyncClient
from greenroom.backup import back_up
from greenroom.restore import mark_restored
from greenroom.settings import load_settings
from greenroom_storage.database import open_database
from greenroom_storage.queries import store
from tests.client.support import until_turn_ends
from tests.support.api import SESSIONS, eventually, ok, refusal
from tests.support.inventory import assert_clean
from tests.support.postgres import find_binaries

from .load import AGENTS, LOADS, busy


class Sqlite:
    def __init__(self, folder):
        self.data, self.copy = folder / "data", folder / "copy"

    async def save(self):
        await back_up(load_settings(search=False, data_dir=self.data), self.copy)

    async def restore(self):
        shutil.rmtree(self.data)
        shutil.copytree(self.copy, self.data)


class Postgres(Sqlite):
    """The steps of docs/backup.md, on one schema of the tests' cluster."""

    def __init__(self, folder, url, cluster):
        super().__init__(folder)
        self.url, _, self.schema = url.partition("?search_path=")
        self.database = url
        self.dump, self.cluster = folder / "greenroom.dump", cluster

    async def save(self):
        command = [find_binaries() / "pg_dump", "-Fc", "-n", self.schema, "-f", self.dump, self.url]
        await trio.run_process(command)
        wanted = shutil.ignore_patterns("server.url", ".[!g]*")
        await trio.to_thread.run_sync(lambda: shutil.copytree(self.data, self.copy, ignore=wanted))

    async def load(self):
        self.cluster.execute(f"DROP SCHEMA {self.schema} CASCADE")
        await trio.run_process([find_binaries() / "pg_restore", "-1", "-O", "-d", self.url, self.dump])

    async def restore(self):
        await self.load()
        await super().restore()
        await mark_restored(
            load_settings(search=False, data_dir=self.data, database=self.database), prune=True
        )


@pytest.fixture
def backups(request, tmp_path, database_url):
    if database_url.startswith("sqlite"):
        return Sqlite(tmp_path)
    return Postgres(tmp_path, database_url, request.getfixturevalue("cluster"))


async def store_id(api):
    return (await api.get(SESSIONS)).headers["Greenroom-Store"]


async def test_no_cursor_from_before_a_restore_gets_a_silent_gap(serve, backups, tmp_path):
    async def grow(api, *texts):
        for text in texts:
            last = (await api.turn(session, text))[-1]["sequence"]
        return last

    async def on_resync(_, transcript):
        reloaded.append([item.content[0].text for item in transcript.items if item.role == "user"])
        await client.submit(session, "after")

    async with AsyncClient(data_dir=tmp_path / "data") as client:
        async with serve() as server:
            session, first = await server.api.create(), await store_id(server.api)
            await grow(server.api, "kept")
            await backups.save()
            after = await grow(server.api, "lost")
        async with serve() as server:
            assert await store_id(server.api) == first  # a restart is no restore
            await client.session(session)
            streams = [
                client.follow(session, after, on_resync=on_resync),
                client.subscribe({session: after}, on_resync=on_resync),
                client.follow(session, after),
            ]

        await backups.restore()
        async with serve() as server:
            api = server.api
            assert (second := await store_id(api)) != first
            ahead = await api.get(f"{SESSIONS}/{session}/events", params={"after": after, "stream": True})
            assert refusal(ahead) == (400, "invalid_event_cursor")
            assert await grow(api, "new", "newer") > after  # now only the store's id tells
            with pytest.raises(ApiError, match="restored") as raised:
                await anext(streams.pop())
            assert raised.value.code == "cursor_expired"
            streams += [
                client.follow(session, after, on_resync=on_resync, store_id=first),
                client.follow(session, 999, on_resync=on_resync),
                client.subscribe({session: 999}, on_resync=on_resync),
            ]
            for stream in streams:
                reloaded = []
                events = await until_turn_ends(stream)
                assert [texts[:3] for texts in reloaded] == [["kept", "new", "newer"]]
                assert events[0].data["input"][0]["text"] == "after"

    await backups.restore()
    async with serve() as server:
        assert await store_id(server.api) not in (first, second)


async def test_what_the_copy_had_ahead_of_it_does_not_run_again(serve, backups):
    entered, go = [], trio.Event()

    async def deploy(turn):
        entered.append(turn.text)
        await turn.checkpoint({"step": 1})
        await turn.say("deploying")
        await go.wait()

    agents = {"deploy": {"python": deploy, "resumable": True}}
    async with serve(agents=agents) as server:
        session = await server.api.create("deploy", "first")
        async with server.api.follow(session) as stream:
            await stream.until("item.output_text.delta")
            ok(await server.api.submit(session, "second", queue=True))
            await backups.save()
            go.set()
            await stream.until()
            await stream.until()

    await backups.restore()
    async with serve(agents=agents) as server:
        async with server.api.follow(session) as stream:
            ending = await stream.until()
        assert (ending["type"], ending["data"]["code"]) == ("turn.failed", "turn_interrupted")
        queue = await server.api.read(f"{session}/queue")
        assert queue["paused"] and len(queue["data"]) == 1
        await assert_clean(server.api)
    assert entered == ["first", "second"]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize(("sessions", "output"), LOADS)
async def test_a_dump_taken_under_load_passes_the_inventory(serve, backups, sessions, output):
    async with serve(agents=AGENTS) as server, busy(server.api, sessions, output, 2 * sessions) as load:
        await eventually(lambda: load.turns >= sessions // 3)
        await server.actor("reader", role="reader")
        await backups.save()
    await backups.restore()
    async with serve(agents=AGENTS) as server:
        await assert_clean(server.api)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_loaded_dump_is_noticed_without_being_marked(serve, backups):
    async with serve() as server:
        original = await store_id(server.api)
        await backups.save()
    await backups.load()
    async with serve() as server:
        assert await store_id(server.api) != original
        assert len(await server.database.read(lambda tx: tx.fetch("SELECT id FROM nodes"))) == 1


async def test_a_store_that_is_marked_as_restored_takes_a_new_id_once(database_url):
    ids = []
    for mark in True, False, False:
        async with open_database(database_url) as database:
            ids.append(database.store.id)
            if mark:
                await database.write(store.mark_restored)
    assert ids[0] != ids[1] == ids[2]
