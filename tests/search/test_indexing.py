"""The index follows the projection, whatever happens to either."""

from pathlib import Path

import pytest
import trio

from greenroom_actors.projection import fold
from greenroom_actors.search import indexer, passages
from greenroom_actors.sessions import materializer
from greenroom_storage.queries import indexing
from tests.support.api import SESSIONS, eventually, ok
from tests.support.servers import ADMIN_KEY, ServerProcess, running_node

from .support import collected, hits, indexed, rows, snippets


async def long_winded(turn):
    """Says as many lines as it is told, each with a word of its own."""
    await turn.think("pondered")
    for start in range(0, int(turn.text), 100):
        await turn.say(
            "".join(f"line{number} of many, and then some\n" for number in range(start, start + 100))
        )


@pytest.fixture
def no_background(monkeypatch):
    monkeypatch.setattr(indexer, "GATHER", 3600)


@pytest.mark.parametrize(
    ("lines", "chunked"), [(3000, False), (3000, True), pytest.param(300_000, False, marks=pytest.mark.soak)]
)
async def test_a_long_message_is_indexed_in_small_writes(serve, monkeypatch, no_background, lines, chunked):
    if chunked:  # as a message over 8 MiB is
        for module in fold, materializer:
            monkeypatch.setattr(module, "PAGE_BUDGET", 1000)
    written, add = [], indexing.add

    async def measured(tx, drafts, finished):
        written.append(sum(len(draft.passage.text) for draft in drafts))
        return await add(tx, drafts, finished)

    monkeypatch.setattr(indexing, "add", measured)
    async with serve(agents={"long": long_winded}) as server:
        await server.api.create("long", str(lines))
        await indexed(server)
        assert len(written) > 5 and max(written) <= passages.SIZE
        for number in [*range(0, lines, lines // 15), lines - 1]:
            (snippet,) = await snippets(server.api, f"line{number}")
            assert f"line{number} of" in snippet
        assert len(await hits(server.api, "many", limit=1)) == 1
        assert await hits(server.api, "pondered") == []


async def test_work_that_is_cut_short_or_done_twice_gives_one_index(serve, monkeypatch, no_background):
    async with serve(agents={"long": long_winded}) as server:
        session = await server.api.create("long")
        await server.api.turn(session, "3000")
        await server.api.items(session)
        with trio.CancelScope() as scope, monkeypatch.context() as patch:
            write = indexer._Batch.write

            async def stop_midway(self):
                if (await rows(server, "SELECT MAX(number) FROM passages"))[0][0] == 2:
                    scope.cancel()
                return await write(self)

            patch.setattr(indexer._Batch, "write", stop_midway)
            await server.core.search.indexer.drain()
        assert await hits(server.api, "line2999") == []

    async with serve(agents={"long": long_winded}) as server:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(server.core.search.indexer.drain)
        assert len(await hits(server.api, "line2999")) == len(await hits(server.api, "many", limit=1)) == 1
        before = await rows(server, "SELECT id, text FROM passages ORDER BY id")

        ok(await server.api.post(f"/v1/admin/sessions/{session}/rebuild"))
        assert len(await hits(server.api, "line2999")) == 1
        await indexed(server)
        assert await rows(server, "SELECT id, text FROM passages ORDER BY id") == before


async def test_a_rebuild_loses_no_message_that_waits(no_background, server, api):
    session = await api.create()
    await api.turn(session, "needle")
    await api.items(session)
    ok(await api.post(f"/v1/admin/sessions/{session}/rebuild"))
    await server.core.search.indexer.drain()
    await indexed(server)
    assert len(await hits(api, "needle")) == 2


async def test_a_damaged_message_holds_up_no_other(no_background, server, api):
    await api.turn(session := await api.create(), "needle")
    await api.items(session)
    await server.database.write(lambda tx: tx.fetch("UPDATE items SET parts = $1 WHERE role = 'user'", b"[{"))
    await indexed(server)
    assert await snippets(api, "needle") == ["You said: needle"]


@pytest.mark.slow_on_postgres
async def test_a_turn_is_found_after_the_server_was_killed_at_its_end(tmp_path, database_url):
    with ServerProcess(tmp_path, database_url) as server:
        async with server.api() as api:
            await api.turn(await api.create(), "needle")
        server.kill()
        server.start()
        async with server.api() as api:

            async def both():
                return len(await hits(api, "needle")) == 2

            await eventually(both)


async def test_a_fork_is_found_after_its_parent_is_collected(serve):
    async with serve(retention={"deletion_grace": 0}) as server:
        api = server.api
        await api.turn(parent := await api.create(), "needle")
        fork = ok(await api.command("POST", f"{SESSIONS}/{parent}/fork", {}))["id"]
        await eventually(lambda: rows(server, "SELECT COUNT(*) FROM passages HAVING COUNT(*) = 4"))
        assert sorted(hit["session_id"] for hit in await hits(api, "needle", limit=1)) == sorted(
            [parent, fork] * 2
        )

        ok(await api.command("DELETE", f"{SESSIONS}/{parent}"))
        await collected(server)
        assert [hit["session_id"] for hit in await hits(api, "needle")] == [fork, fork]


async def test_a_node_indexes_what_another_left(tmp_path, cluster, monkeypatch):
    def node(name):
        shared = {"data_dir": tmp_path / name, "blobs": str(tmp_path / "blobs"), "api_key": ADMIN_KEY}
        return running_node(tmp_path, url, **shared)

    monkeypatch.setattr(indexer, "IDLE_POLL", 0.2)
    with cluster.new_database() as url:
        async with node("stays") as stays:
            with monkeypatch.context() as patch:
                patch.setattr(indexer.Indexer, "run", lambda self: trio.sleep_forever())
                async with node("leaves") as leaves:
                    await leaves.api.turn(await leaves.api.create(), "needle")
            assert len(await eventually(lambda: hits(stays.api, "needle"))) == 2


async def test_collection_leaves_no_word_behind(serve, database_url):
    async with serve(retention={"deletion_grace": 0}) as server:
        api = server.api
        kept, gone = await api.create(text="needle"), await api.create(text="needle xylophonist")
        await indexed(server)
        ok(await api.command("DELETE", f"{SESSIONS}/{gone}"))
        await collected(server)

        assert await rows(server, "SELECT DISTINCT session_id FROM passages") == [(kept,)]
        assert len(await hits(api, "needle")) == 2
        if on_sqlite := database_url.startswith("sqlite"):
            check = "INSERT INTO passages_by_term (passages_by_term, rank) VALUES ('integrity-check', 1)"
            await server.database.write(lambda tx: tx.fetch(check))
    if on_sqlite:
        files = Path(database_url.removeprefix("sqlite:///")).parent.glob("greenroom.db*")
        assert b"phonist" not in b"".join(file.read_bytes() for file in files)
