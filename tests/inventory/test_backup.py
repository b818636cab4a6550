"""`back_up`, beside a serving SQLite node."""

import os
import shutil
from functools import partial

import pytest
import trio

from greenroom import backup
from greenroom.backup import back_up
from greenroom.settings import load_settings
from greenroom_storage import backup as copying
from greenroom_storage.database import open_database, save
from greenroom_storage.errors import GreenroomError, SetupError
from greenroom_storage.records.access import Grant
from tests.support.api import eventually, ok
from tests.support.inventory import assert_clean
from tests.support.servers import running_node
from tests.support.worker import INTERNAL, Worker

from .load import AGENTS, LOADS, busy
from .scene import SETTINGS, approved, collect, populate


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/data/greenroom.db"


@pytest.fixture
def take(tmp_path):
    return partial(back_up, load_settings(search=False, data_dir=tmp_path / "data"), tmp_path / "copy")


@pytest.fixture
def restore(tmp_path):
    return partial(running_node, tmp_path, data_dir=tmp_path / "copy")


async def refusal(call):
    with pytest.raises(GreenroomError) as raised:
        await call()
    return raised.value.code


async def test_a_backup_has_all_that_a_restore_needs_and_only_its_owner_reads_it(
    serve, take, restore, tmp_path
):
    async with serve(**SETTINGS) as server:
        scene, key = await populate(server), server.api.key
        [note] = (tmp_path / "data/sessions" / scene.runner).rglob("note")
        (note.parent / "outside").symlink_to(tmp_path / "app")
        os.mkfifo(note.parent / "pipe")
        events = {id: await server.api.events(id) for id in (scene.talker, scene.runner, scene.fork)}
        assert (await take()).skipped == []
    copy = tmp_path / "copy"
    assert sorted(os.listdir(copy)) == ["admin.key", "backup.txt", "blobs", "greenroom.db", "sessions"]
    assert [path.stat().st_mode & 0o077 for path in (copy, copy / "admin.key", copy / "greenroom.db")] == [
        0
    ] * 3
    assert all(path.stat().st_nlink == 1 for path in (copy / "blobs" / scene.worked).iterdir())
    assert (copy / note.relative_to(tmp_path / "data")).with_name("outside").is_symlink()
    shutil.rmtree(tmp_path / "data")

    async with restore(**SETTINGS) as server:
        assert server.api.key == key
        assert {id: await server.api.events(id) for id in events} == events
        await assert_clean(server.api)
        worker = Worker(await server.client(INTERNAL["key"]), scene.worked, "successor")
        ok(await worker.acquire())  # the lease of the original's worker is void
        await approved(server.api, scene.runner, ["run", "grep -q kept note"])
        assert (await server.api.events(scene.runner))[-2]["data"]["text"] == "[0]"


@pytest.mark.parametrize(("sessions", "output"), LOADS)
async def test_a_backup_under_load_loses_nothing_and_locks_nobody_out(
    serve, take, restore, tmp_path, sessions, output
):
    wal = tmp_path / "data/greenroom.db-wal"
    sizes = []

    async def watch_wal():
        while True:
            sizes.append(wal.stat().st_size)
            await trio.sleep(0.05)

    async with serve(agents=AGENTS, **SETTINGS) as server, trio.open_nursery() as nursery:
        nursery.start_soon(watch_wal)
        async with busy(server.api, sessions, output, turns=2 * sessions) as load:  # it asserts every answer
            await eventually(lambda: load.turns >= sessions // 3)
            before = {session: list(events) for session, events in load.seen.items()}
            async with trio.open_nursery() as commands:
                commands.start_soon(take)
                commands.start_soon(assert_clean, server.api)
                commands.start_soon(server.actor, "reader", "default", "reader")
        for session, seen in load.seen.items():
            assert seen[-1] in await server.api.events(session)
        nursery.cancel_scope.cancel()
    assert max(sizes) < 2**28

    async with restore(agents=AGENTS, **SETTINGS) as server:
        await assert_clean(server.api)
        for session, seen in before.items():
            if session in load.seen:
                restored = {event["sequence"]: event for event in await server.api.events(session)}
                assert all(restored[event["sequence"]] == event for event in seen)


async def test_what_is_collected_during_a_backup_is_not_left_half_in_it(serve, take, restore, monkeypatch):
    copies = []

    def copy_then_collect(*arguments):
        copies.append(copy_database(*arguments))
        if len(copies) == 1:
            trio.from_thread.run(collect, server, doomed)

    copy_database = copying.copy_database
    monkeypatch.setattr(copying, "copy_database", copy_then_collect)
    async with serve(agents=AGENTS, **SETTINGS) as server:
        kept, doomed = [await server.api.create("producer") for _ in range(2)]
        for session in kept, doomed:
            await server.api.turn(session, "10")
        assert (await take()).skipped == [] and len(copies) == 2
    async with restore() as server:
        assert [session["id"] for session in (await server.api.read("/v1/agents/sessions"))["data"]] == [kept]
        await assert_clean(server.api)


async def test_a_blob_that_the_original_has_lost_is_reported(serve, take, tmp_path):
    async with serve(agents=AGENTS) as server:
        await server.api.turn(session := await server.api.create("producer"), "10")
        [blob] = (tmp_path / "data/blobs" / session).iterdir()
        blob.write_bytes(b"rot")
        assert (await take()).skipped == [f"blobs/{session}/{blob.name}: missing or damaged"]


async def test_a_backup_that_was_cut_short_never_passes_for_whole(server, take, tmp_path, monkeypatch):
    def die(*_):
        shutil.copytree(tmp_path / "copy", tmp_path / "killed")  # what SIGKILL would leave
        raise OSError

    monkeypatch.setattr(backup, "_finish", die)
    with pytest.raises(OSError):
        await take()
    assert list((tmp_path / "copy").iterdir()) == []
    with pytest.raises(SetupError, match="never finished"):
        async with open_database(f"sqlite:///{tmp_path}/killed/greenroom.db"):
            pass


async def test_a_backup_gives_up_before_the_wal_fills_the_disk(server, take, monkeypatch):
    def write(stage, *_):
        trio.from_thread.run(server.database.write, save, [Grant("t", "a" * 2**21, "w", "reader")])

    monkeypatch.setattr(copying, "WAL_ALLOWANCE", 0)
    assert await refusal(partial(take, write)) == "backup_too_slow"


async def test_a_backup_is_not_served_with_the_originals_blobs(serve, take, restore, tmp_path):
    async with serve():
        await take()
    with pytest.raises(SetupError, match="is a backup with its own database and blobs"):
        async with restore(blobs=str(tmp_path / "data/blobs")):
            pass


async def test_a_wrong_folder_or_database_is_refused(server, take, tmp_path):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/precious").touch()
    assert await refusal(take) == "invalid_backup_folder"
    assert (tmp_path / "copy/precious").exists()
    for folder, database, code in [
        ("data/inside", None, "invalid_backup_folder"),
        ("app/inside", None, "invalid_backup_folder"),
        ("new", f"sqlite:///{tmp_path}/other.db", "database_mismatch"),
        ("new", "postgresql://localhost/x", "backup_unsupported"),
    ]:
        settings = load_settings(search=False, data_dir=tmp_path / "data", database=database)
        assert await refusal(partial(back_up, settings, tmp_path / folder)) == code
